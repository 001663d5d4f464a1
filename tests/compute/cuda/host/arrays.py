"""Stands in for cupy.ndarray: NumPy underneath, but it refuses what CuPy refuses, and all that is not listed."""

import threading
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_METHODS = {"all", "any", "astype", "copy", "fill", "max", "min", "ravel", "reshape", "sum", "swapaxes", "transpose"}
_ATTRIBUTES = {"T", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size"}


class Current(threading.local):
    device = 0


current = Current()


def plain(value):
    """An operand, with NumPy's arrays in place of the device's."""
    if isinstance(value, DeviceArray):
        if value.device != current.device:
            raise ValueError(f"an array on device {value.device} was used on device {current.device}")
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def on_device(result):
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result))
    return type(result)(map(on_device, result)) if type(result) in (list, tuple) else result


def device_function(function):
    def call(*arguments, **named):
        return on_device(function(*plain(arguments), **{name: plain(value) for name, value in named.items()}))

    return call


def _index(key):
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return plain(key) if isinstance(key, DeviceArray) else key


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, host):
        self.host, self.device = host, current.device

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __getattr__(self, name):
        if name in _ATTRIBUTES:
            return on_device(getattr(self.host, name)) if name == "T" else getattr(self.host, name)
        if name in _METHODS:
            return device_function(getattr(plain(self), name))
        raise AttributeError(f"the stand-in for cupy.ndarray has no {name}")

    def view(self, dtype):
        viewed = DeviceArray(plain(self).view(dtype))
        if viewed.data.ptr % viewed.itemsize:
            raise ValueError("a misaligned view, which would fault on a GPU")
        return viewed

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **named):
        if method != "__call__":
            raise NotImplementedError(f"{ufunc.__name__}.{method}")
        return device_function(ufunc)(*arguments, **named)

    def __getitem__(self, key):
        return on_device(plain(self)[_index(key)])

    def __setitem__(self, key, value):
        plain(self)[_index(key)] = plain(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)
