"""Turns the `device` setting into a backend."""

import re

from iris_mpc.compute.backend import Backend
from iris_mpc.errors import ConfigError


def select_backend(device: str, gpu_memory_limit: int | None = None, turn: int = 0) -> tuple[Backend, str]:
    """The backend for "auto", "cpu", "cuda" or "cuda:N", and a line that says which it is and why.

    Without an N, the processes of one host take its cards in turn.
    """
    if device == "cpu":
        return _cpu("as configured")
    named = re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", device)
    if not named:
        raise ConfigError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}")

    from iris_mpc.compute import cuda

    index = int(named[1]) if named[1] else turn and turn % max(1, cuda.card_count())
    if obstacle := cuda.unavailable(index):
        if device == "auto":
            return _cpu(f"because {obstacle}")
        raise ConfigError(f"device {device} cannot be used: {obstacle}")
    backend = cuda.CudaBackend(index, gpu_memory_limit)
    return backend, f"{backend.name}, {'because a GPU is present' if device == 'auto' else 'as configured'}"


def _cpu(why: str) -> tuple[Backend, str]:
    from iris_mpc.compute.cpu import CpuBackend  # importing it compiles or loads the kernels

    return CpuBackend(), f"cpu, {why}"
