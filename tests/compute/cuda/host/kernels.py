"""Compiles CUDA source for the host, against cuda.h and runtime.cpp, and runs it."""

import ctypes
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from iris_mpc.compute.cuda.sources import kernel_names

HERE = Path(__file__).parent
COMPILE = ("g++", "-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions", "-U_FORTIFY_SOURCE", "-c")
INSTRUMENT = (
    "-fsanitize=kernel-address,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
)
_BUILDING = threading.Lock()  # parties are threads, and must share one runtime


class KernelError(Exception):
    """What a GPU would report as a fault, or compute-sanitizer as an error."""


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="host-kernels")


def _build(source, *options, libraries=()):
    stem = Path(tempfile.mkdtemp(dir=_folder().name)) / "built"
    subprocess.run(
        [*COMPILE, f"-I{HERE}", *options, "-xc++", "-", "-o", f"{stem}.o"], input=source.encode(), check=True
    )
    subprocess.run(["g++", "-shared", f"{stem}.o", *libraries, "-o", f"{stem}.so"], check=True)
    return f"{stem}.so"


@cache
def _runtime():
    path = _build((HERE / "runtime.cpp").read_text(), "-O3", "-fcf-protection=none")
    launch = ctypes.PyDLL(path).launch  # keeps the GIL, so that one kernel runs at a time
    launch.restype = ctypes.c_char_p
    return path, launch


def compiled(source, options=()):
    with _BUILDING:
        return _compiled(source, options)


@cache
def _compiled(source, options):
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(source))
    text = f'#include "cuda.h"\n{source}\n{exports}'
    return ctypes.PyDLL(_build(text, "-O1", *INSTRUMENT, *options, libraries=[_runtime()[0]]))


def run(library, name, grid, threads, parameters, shared_bytes, regions):
    """`parameters` holds the bytes of each, and `regions` the (address, size) of all that the kernel may touch."""
    sizes = (ctypes.c_int * 64)()
    expected = sizes[: library[f"sizes_{name}"](sizes)]
    if expected != (given := [len(parameter) for parameter in parameters]):
        raise KernelError(f"{name} takes parameters of {expected} bytes, not {given}")
    buffer = np.frombuffer(b"".join(parameters), np.uint8)
    allowed = np.array([(buffer.ctypes.data, buffer.size), *regions], np.uint64)
    shape = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
    call = library[f"call_{name}"]
    if fault := _runtime()[1](call, buffer.ctypes, shape, threads, shared_bytes, allowed.ctypes, len(allowed)):
        raise KernelError(f"{name}: {fault.decode()}")
