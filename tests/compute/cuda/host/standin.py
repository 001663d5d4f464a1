"""Stands in for the `cupy` module, with cards of any size whose kernels run on the host.

Work is done as soon as it is queued, so a missing synchronisation between streams does not show here.
"""

import ctypes
import math
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from tests.compute.cuda.host import kernels
from tests.compute.cuda.host.arrays import DeviceArray, current, device_function, plain

# Those that CuPy has too, with the same meaning.
_FUNCTIONS = {"arange", "ascontiguousarray", "clip", "concatenate", "empty_like", "matmul", "ravel", "roll", "split"}
_FUNCTIONS |= {"stack", "where", "zeros", "zeros_like"}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Allocation(np.ndarray):
    """Uninitialised bytes, as a memory pointer."""

    def __new__(cls, size):
        return np.full(size, 0xA5, np.uint8).view(cls)

    @property
    def ptr(self):
        return self.ctypes.data


class Live:
    """The allocations of one kind that somebody still refers to."""

    def __init__(self):
        self._references = []

    def add(self, size):
        allocation = Allocation(size)
        self._references.append(weakref.ref(allocation))
        return allocation

    def regions(self):
        return [(held.ptr, held.size) for reference in self._references if (held := reference()) is not None]

    def total_bytes(self):
        return sum(size for _, size in self.regions())

    def holds(self, address, size):
        return any(start <= address and address + size <= start + length for start, length in self.regions())


class StandIn:
    ndarray = DeviceArray

    def __init__(self, total_bytes=1 << 30, shared_bytes=227 << 10, capability="90", cards=2):
        self.total_bytes, self.shared_bytes, self.capability = total_bytes, shared_bytes, capability
        self.taken_bytes = 0  # by other processes
        self.pinnable_bytes = math.inf
        self.copied_bytes = 0
        self.streams = []
        self.tables, self.workspace, self.pinned = Live(), Live(), Live()
        self._thread = threading.local()
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDeviceCount=lambda: cards,
            hostAllocPortable=1,
            memcpyAsync=self._copy,
            memcpyHostToDevice=1,
            memsetAsync=lambda address, value, size, stream: ctypes.memset(address, value, size),
        )
        self.cuda = SimpleNamespace(
            Device=lambda index: Card(self, index),
            MemoryPool=lambda: Pool(self),
            PinnedMemory=self._pin,
            PinnedMemoryPointer=lambda memory, offset: memory,
            Stream=lambda non_blocking: Stream(self),
            alloc=self.workspace.add,
            get_current_stream=lambda: self.entered[-1],
            runtime=runtime,
        )

    def __getattr__(self, name):
        if name in _FUNCTIONS:
            return device_function(getattr(np, name))
        raise AttributeError(f"the stand-in for CuPy has no {name}")

    @property
    def entered(self):
        return vars(self._thread).setdefault("streams", [SimpleNamespace(ptr=0, synchronize=lambda: None)])

    @property
    def free_bytes(self):
        return self.total_bytes - self.taken_bytes - self.tables.total_bytes()

    def get_default_memory_pool(self):
        return SimpleNamespace(total_bytes=self.workspace.total_bytes, free_all_blocks=lambda: None)

    def empty(self, shape, dtype):
        host = np.empty(shape, dtype)
        host.reshape(-1).view(np.uint8).fill(0xA5)
        return DeviceArray(host)

    def asarray(self, array, order=None):
        return array if isinstance(array, DeviceArray) else DeviceArray(np.array(array, order=order))

    def asnumpy(self, array):
        return plain(array).copy()

    def packbits(self, array, *, bitorder):
        return DeviceArray(np.packbits(plain(array), bitorder=bitorder))

    def unpackbits(self, array, *, bitorder):
        return DeviceArray(np.unpackbits(plain(array), bitorder=bitorder))

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: Kernel(self, code, options, name))

    def _pin(self, size, flags):
        if self.pinned.total_bytes() + size > self.pinnable_bytes:
            raise CUDARuntimeError(2)
        return self.pinned.add(size)

    def _copy(self, to, origin, size, kind, stream):
        if not (self.workspace.holds(to, size) and self.pinned.holds(origin, size) and stream == self.entered[-1].ptr):
            raise CUDARuntimeError(1)
        ctypes.memmove(to, origin, size)
        self.copied_bytes += size


class Card:
    def __init__(self, cp, index):
        self._cp, self._index, self.compute_capability = cp, index, cp.capability
        self.attributes = {"MultiProcessorCount": 2, "MaxSharedMemoryPerBlockOptin": cp.shared_bytes}

    @property
    def mem_info(self):
        return self._cp.free_bytes, self._cp.total_bytes

    def use(self):
        current.device = self._index


class Stream:
    def __init__(self, cp):
        cp.streams.append(self)
        self._cp, self._device, self.ptr = cp, current.device, id(self)

    def __enter__(self):
        if self._device != current.device:
            raise RuntimeError("the stream belongs to another device")
        self._cp.entered.append(self)

    def __exit__(self, *_):
        self._cp.entered.pop()

    def synchronize(self):
        """Nothing is left queued."""


class Pool:
    def __init__(self, cp):
        self._cp, self._limit, self._given = cp, 0, []

    def set_limit(self, size):
        self._limit = size

    def used_bytes(self):
        return sum(held.size for reference in self._given if (held := reference()) is not None)

    def free_bytes(self):
        return 0

    def malloc(self, size):
        if size > self._cp.free_bytes or 0 < self._limit < self.used_bytes() + size:
            raise MemoryError
        allocation = self._cp.tables.add(size)
        self._given.append(weakref.ref(allocation))
        return allocation


class Kernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, cp, code, options, name):
        self._cp, self._source, self._name, self._device = cp, (code, options), name, current.device

    def __call__(self, grid, block, arguments, shared_mem):
        cp = self._cp
        if shared_mem > min(self.max_dynamic_shared_size_bytes, cp.shared_bytes) or max(grid[1:], default=0) > 65535:
            raise kernels.KernelError("too much shared memory, or too large a grid")
        if self._device != current.device:
            raise kernels.KernelError("launched on another device")
        arrays = [plain(argument) for argument in arguments if isinstance(argument, DeviceArray)]
        if not all(array.flags.c_contiguous for array in arrays):
            raise kernels.KernelError("a kernel knows nothing of strides")
        regions = [(array.ctypes.data, array.nbytes) for array in arrays]
        regions += cp.tables.regions() + cp.workspace.regions() + cp.pinned.regions()
        parameters = [_parameter(argument) for argument in arguments]
        kernels.run(kernels.compiled(*self._source), self._name, grid, *block, parameters, shared_mem, regions)


def _parameter(value):
    if isinstance(value, DeviceArray):
        return np.uint64(value.data.ptr).tobytes()
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        return value.tobytes()
    raise TypeError(f"Unsupported type {type(value)}")
