"""The speeds of a GPU's memory and bus, which bound a screen of few requests and a streamed one."""

import time

import torch

from iris_mpc.bench.timing import median_seconds

_BYTES = 1 << 30


def copy_bandwidth(device: str, budget_s: float, size: int = _BYTES) -> float:
    """Bytes a second of a copy within the device, counting those read and those written."""
    return 2 * _copy_rate(torch.ones(size, dtype=torch.uint8, device=device), device, budget_s)


def host_bandwidth(device: str, budget_s: float) -> float:
    """Bytes a second from pinned host memory to the GPU."""
    return _copy_rate(torch.zeros(_BYTES, dtype=torch.uint8, pin_memory=True), device, budget_s)


def _copy_rate(source: torch.Tensor, device: str, budget_s: float) -> float:
    target = torch.empty_like(source, device=device)

    def copy() -> None:
        for _ in range(4):
            target.copy_(source, non_blocking=True)
        if device != "cpu":
            torch.cuda.synchronize(device)

    return 4 * len(source) / median_seconds(copy, time.perf_counter, budget_s)
