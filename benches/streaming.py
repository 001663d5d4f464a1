"""Batches of 64 and of 256 against a database that is streamed from host memory. On a CPU nothing is streamed."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benches.harness import WIDTH, Row, Run, Target, database_bytes
from benches.people import expect, strangers
from benches.threads import Threads
from iris_mpc.compute.select import select_backend
from iris_mpc.tools.bench.bandwidth import host_bandwidth

GPU_MEMORY_LIMIT = 256 << 20


def measure(run: Run) -> Iterator[Row]:
    run.close()
    people, sizes = run.pick((100_000 if run.on_gpu else 1000, (64, 256)), (40, (2, 8)))
    budget_s, copied_bytes = run.pick((1, 1 << 30), (0, 1 << 20))
    bus = host_bandwidth(select_backend(run.device, None)[0], budget_s, copied_bytes) if run.on_gpu else None
    with (
        tempfile.TemporaryDirectory(dir=run.folder) as folder,
        Threads(Path(folder), run.device, GPU_MEMORY_LIMIT) as parties,
    ):
        parties.fill_memory(people)
        rates = []
        for batch_size in sizes:
            parties.set_batch_size(batch_size)
            batch_s = min(_batch_s(parties, batch_size) for _ in range(4 if run.on_gpu else 1))
            rates.append(batch_size / batch_s)
            streamed = 1 - parties.monitors[0].resident_share
            row: Row = {"batch": str(batch_size), "streamed, %": 100 * streamed, "requests/s": rates[-1]}
            gain, largest = rates[-1] / rates[0], batch_size == sizes[-1]
            row["x the smaller batch"] = Target(gain, least=3) if bus and largest else gain
            if bus:
                use = 100 * 3 * streamed * database_bytes(people) / batch_s / bus
                row["bus in use, %"] = Target(use, least=85) if largest else use
            yield row


def _batch_s(parties: Threads, batch_size: int) -> float:
    jobs, start = parties.split("check", strangers(batch_size, WIDTH)), time.perf_counter()
    expect("unique", parties.answer(jobs))
    return time.perf_counter() - start
