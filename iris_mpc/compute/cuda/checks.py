"""A kernel sees only an address, so whatever it assumes of an array is checked here."""

import numpy as np

from iris_mpc.compute.backend import Array
from iris_mpc.compute.cuda.device import Device


def checked(device: Device, array: Array, dtype: type[np.generic], shape: tuple[int, ...], align: int = 1) -> Array:
    """The array, or a copy if it is not contiguous or does not start at a multiple of `align` bytes."""
    if not isinstance(array, device.use().ndarray):
        raise TypeError(f"expected an array on the GPU, not {type(array).__name__}")
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"expected {np.dtype(dtype)} {shape}, not {array.dtype} {array.shape}")
    return array if array.flags.c_contiguous and array.data.ptr % align == 0 else array.copy(order="C")


def checked_modulus(modulus: int) -> int:
    if not 1 < modulus < 1 << 16:
        raise ValueError(f"a modulus must be at least 2 and fit in 16 bits, unlike {modulus}")
    return modulus
