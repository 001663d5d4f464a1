"""What one backend computes in: its streams, their memory pools, and the buffer between `products` and `scores`.

CuPy returns a dropped array at once to a pool that belongs to the stream that made it. So an array that another
stream reads must stay referenced until that stream has been synchronised.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from iris_mpc.compute.cuda.device import Device

GPU_LANES = 3  # one computing, one on the link and one fetching tiles from the host

# For each of the device's chunk_pairs:
_LANE_BYTES_PER_PAIR = 320  # the signs of an opening's chunks, and the dealer's messages for them
_BETWEEN_BYTES_PER_PAIR = 400  # the products of a whole chunk at width 200


class Workspace:
    """A backend's CUDA streams and working memory. That starts small and grows, until `claim` takes all of it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._streams = [device.new_stream() for _ in range(GPU_LANES + 1)]  # one more for the batch loop
        self._background_stream = device.new_stream()
        self._busy: set[int] = set()  # indices of streams
        self._choosing, self._this_thread = threading.Lock(), threading.local()
        self._lane_bytes = device.chunk_pairs * _LANE_BYTES_PER_PAIR
        self.pool_bytes = (GPU_LANES + 1) * self._lane_bytes  # what the pools of its streams need at most
        self._claimed = False
        self.between = TurnBuffer(device, device.chunk_pairs * _BETWEEN_BYTES_PER_PAIR)
        device.workspaces.add(self)
        weakref.finalize(self, _empty_pools, device, self._streams).atexit = False
        weakref.finalize(self, _empty_pools, device, [self._background_stream]).atexit = False

    @property
    def unclaimed_buffer_bytes(self) -> int:
        return max(0, self.between.full_bytes - self.between.held_bytes)

    @contextmanager
    def lane(self) -> Iterator[None]:
        """Gives this thread a stream to itself: if it can, the one that it had last, whose pool suits its work."""
        with self._choosing:
            index = getattr(self._this_thread, "index", 0)
            if index in self._busy:
                index = min(set(range(len(self._streams) + 1)) - self._busy)
            if index == len(self._streams):
                self._streams.append(self.device.new_stream())
            self._busy.add(index)
        try:
            with self._on(self._streams[index]):
                yield
        finally:
            self._this_thread.index = index
            with self._choosing:
                self._busy.remove(index)

    def background(self) -> AbstractContextManager[None]:
        """A stream apart from the lanes'. A lane that lost its stream would need memory for a second pool."""
        return self._on(self._background_stream)

    def claim(self) -> None:
        """Once, takes all its memory ahead of need, so that other processes on this card cannot take it."""
        if self._claimed:
            return
        self._claimed = True
        with suppress(MemoryError):
            self.between.claim()
        _empty_pools(self.device, self._streams)
        for stream in self._streams[: GPU_LANES + 1]:
            with stream, suppress(MemoryError):
                self.device.cp.cuda.alloc(self._lane_bytes)  # dropped at once, it stays in the stream's pool

    @contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        self.device.synchronize()
        try:
            with stream:
                yield
        finally:
            stream.synchronize()


class TurnBuffer:
    """Device memory that the lanes' kernels use in turn.

    Those kernels are bound by the memory's bandwidth and each fills the GPU, so they would gain nothing by overlapping.
    One buffer holds a whole chunk in the memory that would give each lane a third of one.
    """

    def __init__(self, device: Device, full_bytes: int) -> None:
        self.full_bytes = full_bytes
        self._device = device
        self._memory: Any = None
        self._queueing = threading.Lock()
        self._last_use = device.use().cuda.Event(disable_timing=True)

    @property
    def held_bytes(self) -> int:
        memory = self._memory
        return int(memory.size) if memory else 0

    @contextmanager
    def turn(self, size: int) -> Iterator[int]:
        """The address of `size` bytes. Kernels queued in this block run after those of every earlier turn."""
        stream = self._device.use().cuda.get_current_stream()
        with self._queueing:
            self._grow(size)
            stream.wait_event(self._last_use)
            try:
                yield self._memory.ptr
            finally:
                self._last_use.record(stream)

    def claim(self) -> None:
        with self._queueing:
            self._grow(self.full_bytes)

    def _grow(self, size: int) -> None:
        if size > self.held_bytes:
            size = max(size, min(2 * self.held_bytes, self.full_bytes))
            self._last_use.synchronize()
            self._memory = None  # first, since the card may not have room for both
            self._memory = self._device.allocate(size)


def _empty_pools(device: Device, streams: Sequence[Any]) -> None:
    with device.cp.cuda.Device(device.index):  # a finaliser may run on a thread that works with another card
        for stream in streams:
            device.cp.get_default_memory_pool().free_all_blocks(stream)
