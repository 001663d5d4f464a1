"""The CPU backend: Numba kernels, with ChaCha20 and Poly1305 from OpenSSL."""

from iris_mpc.compute.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
