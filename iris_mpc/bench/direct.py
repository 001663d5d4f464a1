"""The yardstick: the int8 products of the direct method, which takes a dot product for every shift.

Shares of 16 bits are two bytes each, so the code takes three products and the mask, of half the length, three more.
Nothing else of its protocol is counted, which makes this a ceiling on that method's rate.
"""

import ctypes
import time
from collections.abc import Callable
from functools import partial

import torch

from iris_mpc.bench.timing import median_seconds
from iris_mpc.iris.settings import SHIFTS

Product = Callable[[torch.Tensor, torch.Tensor], object]

_ROWS = (64, 32)  # of the code and of the mask
_LIMBS = ((0, 0), (0, 1), (1, 0))
_GPU_ENTRIES, _CPU_ENTRIES, _CPU_COLUMNS = 32768, 1024, 2048  # larger products are no faster


def direct_rate(device: str, width: int, queries: int, budget_s: float) -> float:
    """Comparisons a second, by the fastest of several ways to call the products. On a CPU, of one thread."""
    columns = -(-queries * len(SHIFTS) // 128) * 128  # the padding counts as comparisons, in its favour
    ways: list[Product] = [lambda a, b: torch._int_mm(a, b.T), lambda a, b: torch._int_mm(b, a.T)]
    if device != "cpu":
        with torch.cuda.device(device):
            out = torch.empty((columns, _GPU_ENTRIES), dtype=torch.int32, device=device)
            ways += [_cublas(out, accumulate) for accumulate in (False, True)]
            return _rate(device, ways, width, _GPU_ENTRIES, columns, budget_s)
    threads, columns = torch.get_num_threads(), min(columns, _CPU_COLUMNS)
    torch.set_num_threads(1)
    try:
        affordable = _rate(device, ways, width, 32, 128, 0) * budget_s / columns  # some processors have no fast int8
        return _rate(device, ways, width, min(_CPU_ENTRIES, max(32, int(affordable) // 128 * 32)), columns, budget_s)
    finally:
        torch.set_num_threads(threads)


def _rate(device: str, ways: list[Product], width: int, entries: int, columns: int, budget_s: float) -> float:
    def run(way: Product, stored: torch.Tensor, shifted: torch.Tensor) -> None:
        for i, j in _LIMBS:
            way(stored[i], shifted[j])
        if device != "cpu":
            torch.cuda.synchronize()

    clock = time.process_time if device == "cpu" else time.perf_counter
    seconds, share_s = 0.0, budget_s / len(_ROWS) / len(ways)
    for rows in _ROWS:
        shapes = ((2, count, rows * width) for count in (entries, columns))
        operands = [torch.randint(-128, 128, shape, dtype=torch.int8, device=device) for shape in shapes]
        seconds += min(median_seconds(partial(run, way, *operands), clock, share_s) for way in ways)
    return entries * columns / seconds


def _cublas(out: torch.Tensor, accumulate: bool) -> Product:
    """cublasGemmEx, from the library that torch has loaded. It picks other kernels than torch's own call does."""
    gemm = ctypes.CDLL(f"libcublas.so.{str(torch.version.cuda).split('.')[0]}").cublasGemmEx
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())  # type: ignore[no-untyped-call]
    alpha, beta = ctypes.c_int(256 if accumulate else 1), ctypes.c_int(accumulate)
    transposed, plain, int8, int32, in_int32, any_algorithm = 1, 0, 3, 10, 72, -1

    def product(a: torch.Tensor, b: torch.Tensor) -> None:
        left, right, result = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (a, b, out))
        length = a.shape[1]
        inputs = (ctypes.byref(alpha), left, int8, length, right, int8, length)
        output = (ctypes.byref(beta), result, int32, len(a))
        if status := gemm(handle, transposed, plain, len(a), len(b), length, *inputs, *output, in_int32, any_algorithm):
            raise RuntimeError(f"cublasGemmEx failed with status {status}")

    return product
