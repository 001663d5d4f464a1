"""From request to durable result, with three parties on one device, against the screen's own rate there."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benches.harness import WIDTH, Row, Run, Target, expect_resident
from benches.people import expect, strangers
from benches.threads import Threads
from iris_mpc.tools.bench.measure import measure as measure_screen


def measure(run: Run) -> Iterator[Row]:
    run.close()
    people, batch_size = run.pick((200_000 if run.on_gpu else 3000, 256), (40, 4))
    clock = time.perf_counter if run.on_gpu else time.process_time  # as for the screen alone
    alone = measure_screen(run.device, WIDTH, batch_size, people, None, run.pick(2, 0))
    expect_resident(alone.resident_share)
    with tempfile.TemporaryDirectory(dir=run.folder) as folder, Threads(Path(folder), run.device) as parties:
        parties.fill_memory(people)
        parties.set_batch_size(batch_size)
        expect("enrolled", parties.answer(parties.split("enroll", strangers(batch_size, WIDTH))))  # warms up
        jobs = parties.split("enroll", strangers(batch_size * (4 if run.on_gpu else 1), WIDTH))
        before, start = parties.comparisons(), clock()
        expect("enrolled", parties.answer(jobs))
        rate = 3 * (parties.comparisons() - before) / (clock() - start)
        expect_resident(min(monitor.resident_share for monitor in parties.monitors))
    yield {
        "people": people,
        "batch": str(batch_size),
        "M comparisons/s": rate / 1e6,
        "the screen alone, M/s": alone.comparisons_per_second / 1e6,
        "share of it, %": Target(100 * rate / alone.comparisons_per_second, least=75),
    }
