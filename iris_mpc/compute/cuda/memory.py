"""Where a backend's tables live: on the device up to a limit, and beyond it in pinned host memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from iris_mpc.compute.cuda.device import Device
from iris_mpc.compute.host_memory import available_bytes

_HOST_MARGIN_BYTES = 6 << 30  # pinned pages cannot be reclaimed, and the tls link copies large messages to the host
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class Block(NamedTuple):
    """Zeroed memory. Kernels can use its address wherever it is, but host memory only at the speed of the bus."""

    pointer: Any  # frees the memory when dropped
    resident: bool

    @property
    def address(self) -> int:
        return int(self.pointer.ptr)


class TableMemory:
    def __init__(self, device: Device, limit_bytes: int | None) -> None:
        self._device = device
        self._limit_bytes = device.total_bytes if limit_bytes is None else limit_bytes
        self._pool = device.use().cuda.MemoryPool()  # its own, so that lasting blocks do not cut up the workspace
        device.users.add(self)

    def device_room(self) -> int:
        spare = self._device.spare_bytes() + self._pool.free_bytes()
        return max(0, int(min(spare, self._limit_bytes - self._pool.used_bytes())))

    def host_room(self) -> int:
        return max(0, available_bytes() - _HOST_MARGIN_BYTES)

    def allocate(self, unit_bytes: int, units: int) -> tuple[Block, int]:
        """A block of at least one and at most so many units, and how many it has. Raises MemoryError."""
        if self._pool.used_bytes() + units * unit_bytes > self._device.total_bytes // 32:
            self._device.claim_workspace()  # trials stay below this, so that many of them fit on one card
        room = self.device_room()
        if count := min(units, room // unit_bytes):
            try:
                return self._on_device(count * unit_bytes, room), count
            except MemoryError:
                pass  # another process on this card was quicker
        if count := min(units, self.host_room() // unit_bytes):
            return self._on_host(count * unit_bytes), count
        raise MemoryError("the GPU's memory and the host's are full")

    def _on_device(self, size: int, room: int) -> Block:
        self._pool.set_limit(size=self._pool.used_bytes() + room)  # past it, the pool gives back what it has cached
        return _zeroed(self._device, self._pool.malloc, size)

    def _on_host(self, size: int) -> Block:
        cuda = self._device.use().cuda
        try:
            memory = cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable)  # CuPy's pool would round the size up
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"the host cannot pin {size} more bytes") from error
        pointer = cuda.PinnedMemoryPointer(memory, 0)
        np.frombuffer(pointer, np.uint8, size).fill(0)
        return Block(pointer, resident=False)


class ScratchMemory:
    """The workspace of this thread's stream, which no limit counts and the database leaves free."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def device_room(self) -> int:
        return self._device.total_bytes

    def host_room(self) -> int:
        return 0

    def allocate(self, unit_bytes: int, units: int) -> tuple[Block, int]:
        return _zeroed(self._device, self._device.cp.cuda.alloc, units * unit_bytes), units


def _zeroed(device: Device, malloc: Callable[[int], Any], size: int) -> Block:
    cuda = device.use().cuda
    pointer = malloc(size)
    cuda.runtime.memsetAsync(pointer.ptr, 0, size, cuda.get_current_stream().ptr)
    return Block(pointer, resident=True)
