"""One GPU, as all backends of this process share it: its compiled kernels and its free memory."""

import math
from functools import cache
from typing import Any, Protocol, cast
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

from iris_mpc.compute.arrays import DeviceArray
from iris_mpc.compute.cuda.kernels import Kernels
from iris_mpc.errors import summary

OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_MAX_CHUNK_PAIRS = 1 << 23  # enough that launching a chunk's kernels takes less time than running them
_MAX_SHARED_BYTES = 192 << 10  # of one block: the rest is better spent as cache


def unavailable(index: int) -> str | None:
    """Why GPU `index` cannot be used, or None once the kernels that suit any width and circuit are compiled."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return "CuPy is not installed (it comes with iris-mpc[cuda12] or iris-mpc[cuda13])"
        return f"CuPy does not load: {summary(error)}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if not 0 <= index < count:
            return f"there is no GPU {index}: CUDA finds {count}"
        capability = int(cupy.cuda.Device(index).compute_capability)
        if capability < 80:
            return f"GPU {index} has compute capability {capability / 10}, and the kernels need 8.0"
        open_device(cupy, index)
    except Exception as error:  # the driver, the compiler and the loader of each have their own
        return summary(error)
    return None


def card_count() -> int:
    """0 if CUDA does not work, and then `unavailable` says why."""
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except Exception:
        return 0


class MemoryUser(Protocol):
    """A backend's workspace, as far as the card's free memory depends on it."""

    pool_bytes: int

    @property
    def unclaimed_buffer_bytes(self) -> int: ...


class Device:
    """One GPU: its limits, its compiled kernels, and the memory that this process's backends take from it."""

    def __init__(self, cp: Any, index: int) -> None:
        self.cp, self.index, self._device = cp, index, cp.cuda.Device(index)
        self.use()
        attributes = self._device.attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = min(attributes["MaxSharedMemoryPerBlockOptin"], _MAX_SHARED_BYTES)
        self.total_bytes: int = self._device.mem_info[1]
        self.chunk_pairs = min(_MAX_CHUNK_PAIRS, 1 << (self.total_bytes // 8192).bit_length() - 1)
        self.kernels = Kernels(cp, index, self.shared_bytes)
        self.workspaces: WeakSet[MemoryUser] = WeakSet()  # one for each backend

    def use(self) -> Any:
        """Makes this the thread's device from now on, and returns CuPy."""
        self._device.use()
        return self.cp

    def synchronize(self) -> None:
        self.use().cuda.get_current_stream().synchronize()

    def new_stream(self) -> Any:
        """A stream that has its totals for tags already, since an allocation during a screen stalls every lane."""
        with self.use().cuda.Stream(non_blocking=True) as stream:
            self.kernels.tag_totals()
        return stream

    def allocate(self, size: int) -> Any:
        """Memory outside CuPy's pools, which goes back to the card as soon as it is dropped. Raises MemoryError."""
        cuda = self.use().cuda
        try:
            return cuda.Memory(size)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            raise MemoryError(f"the GPU has no room for {size} more bytes") from error

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """An unwritten array from the pool of this thread's stream."""
        return cast(DeviceArray, self.use().empty(shape, dtype))

    def lasting_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """An unwritten CuPy array outside the pools, where it would cut a stream's one large block in two."""
        memory = self.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return self.cp.ndarray(shape, dtype, self.cp.cuda.MemoryPointer(memory, 0))

    def spare_bytes(self) -> int:
        """Free memory, less what the workspaces have yet to take, and a margin for other libraries."""
        workspaces = list(self.workspaces)
        pooled = self.use().get_default_memory_pool().total_bytes()
        missing = max(0, sum(each.pool_bytes for each in workspaces) - pooled)
        missing += sum(each.unclaimed_buffer_bytes for each in workspaces)
        return int(self._device.mem_info[0] - missing - self.total_bytes // 32)


@cache
def open_device(cp: Any, index: int) -> Device:
    return Device(cp, index)
