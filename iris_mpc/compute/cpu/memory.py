"""Buffers that vector loads like."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_LINE_BYTES = 64


def aligned(shape: tuple[int, ...], allocate: Callable[..., NDArray[np.uint8]] = np.zeros) -> NDArray[np.int32]:
    """Words that start on a cache line. Pages cost nothing until they are written."""
    size = 4 * math.prod(shape)
    raw = allocate(size + _LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _LINE_BYTES
    return raw[start : start + size].view(np.int32).reshape(shape)
