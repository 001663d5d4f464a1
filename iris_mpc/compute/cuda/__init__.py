"""The CUDA backend: the sources in kernels/, compiled and launched by CuPy. Importing it does not need CuPy."""

from iris_mpc.compute.cuda.backend import CudaBackend
from iris_mpc.compute.cuda.device import card_count, unavailable

__all__ = ["CudaBackend", "card_count", "unavailable"]
