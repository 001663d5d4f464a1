"""Buffers that vector loads like, and that cost little to get."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_LINE_BYTES = 64
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Has glibc reuse a chunk's buffers for the next. By default the kernel takes them back, and zeroes new ones."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TOP_PAD, 64 << 20)  # a whole heap of a thread's arena, or an empty one would be unmapped
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def aligned(shape: tuple[int, ...], allocate: Callable[..., NDArray[np.uint8]] = np.zeros) -> NDArray[np.int32]:
    """Words that start on a cache line. The pages of a large array cost nothing until they are written."""
    size = 4 * math.prod(shape)
    raw = allocate(size + _LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _LINE_BYTES
    return raw[start : start + size].view(np.int32).reshape(shape)
