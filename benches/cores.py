"""One party's screen with the machine to itself, on one core and on all. Its peers are stand-ins that cost nothing."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benches.harness import Row, Run
from iris_mpc.bench.timing import median_seconds
from iris_mpc.compute.backend import ROWS, Array
from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.iris.settings import BOTH, SHIFTS
from iris_mpc.match.screen import Pace, Queries, screen
from iris_mpc.mpc.session import Session
from iris_mpc.net.link import Epoch, Link

WIDTH = 200


class _NoPeers(Link):
    """Receives zeros. The screen does the same work whatever it receives, and its flags are thrown away."""

    def exchange(self, send: Mapping[int, Array], receive: Mapping[int, int]) -> dict[int, Array]:
        return {peer: np.zeros(size, np.uint8) for peer, size in receive.items()}

    def authenticate(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _open_lanes(self, count: int) -> Sequence[Link]:
        return [_NoPeers(self.party, self.backend) for _ in range(count)]


def measure(run: Run) -> Iterator[Row]:
    everywhere, rates = os.sched_getaffinity(0), []
    try:
        for cores in ({min(everywhere)}, everywhere):
            os.sched_setaffinity(0, cores)
            rates.append(_rate(*run.pick((64, 3072 * len(everywhere), 2), (2, 64, 0))))
            yield {"cores": len(cores), "M comparisons/s": rates[-1] / 1e6, "x one core": rates[-1] / rates[0]}
    finally:
        os.sched_setaffinity(0, everywhere)


def _rate(requests: int, entries: int, budget_s: float) -> float:
    backend = CpuBackend()
    session = Session(Epoch(b"", _NoPeers(0, backend), "none", {1: b"1", 2: b"2"}))
    spectra = np.random.default_rng(0).integers(0, 1 << 15, (requests, 2, WIDTH, ROWS), np.uint16)
    table, eyes = backend.table(WIDTH, 2), np.full(entries, BOTH, np.uint8)
    table.reserve(entries)
    for slots in np.arange(entries).reshape(-1, requests):
        table.write(slots, spectra)
    queries, pace = Queries(spectra, eyes[:requests], np.ones(requests, bool)), Pace(backend.chunk_pairs, backend.lanes)

    def work() -> None:
        screen(session, queries, table, eyes, either_from=entries, limit=0, pace=pace)

    return 2 * requests * entries * 2 * len(SHIFTS) / median_seconds(work, time.perf_counter, budget_s)
