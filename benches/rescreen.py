"""A rescreen by three parties on one device, against the screen's own rate there. Only the pairs wanted count."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benches.harness import WIDTH, Row, Run, Target
from benches.people import expect, strangers
from benches.threads import Threads
from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.cluster.rescreen import RescreenRequest
from iris_mpc.service.http.rescreen import rescreen_job, rescreen_status
from iris_mpc.tools.bench.measure import measure as measure_screen
from iris_mpc.tools.trial import PARTIES

_POLL_S = 0.05


def measure(run: Run) -> Iterator[Row]:
    run.close()
    for share, every in (("all", 0), ("two in three, mixed", 3)):
        yield {"the organisation's": share, **_rescreen(run, run.pick(100_000 if run.on_gpu else 3072, 40), every)}


def _rescreen(run: Run, people: int, every: int) -> Row:
    clock = time.perf_counter if run.on_gpu else time.process_time  # as for the screen alone
    with tempfile.TemporaryDirectory(dir=run.folder) as folder, Threads(Path(folder), run.device) as parties:
        _fill(parties, people, every)
        request, start = RescreenRequest(secrets.token_hex(16)), clock()
        expect("started", parties.answer([[rescreen_job(request, "bench", "ours")] for _ in PARTIES]))
        while (status := rescreen_status(parties.monitors[0].head, "ours")).status == "running":
            time.sleep(_POLL_S)
        party_s, comparisons = (clock() - start) / 3, parties.comparisons()
    if (status.status, status.found) != ("done", 0):
        raise RuntimeError(f"the rescreen of strangers ended as {status}")
    alone = measure_screen(run.device, WIDTH, run.pick(256, 4), min(people, 32_768), None, run.pick(2, 0))
    return {
        "people": people,
        "pairs": status.compared,
        "CPU-seconds a step": party_s / status.steps,
        "M comparisons/s": comparisons / party_s / 1e6,
        "the screen alone, M/s": alone.comparisons_per_second / 1e6,
        "share of it, %": Target(100 * comparisons / party_s / alone.comparisons_per_second, least=80),
    }


def _fill(parties: Threads, people: int, every: int) -> None:
    """With `every`, each person whose number is a multiple of it is another organisation's.

    They are no residents, who share eyes with each other, and so draw flags that no real register would.
    """
    for start in range(0, people, MAX_BATCH_SIZE):
        numbers = range(start, min(start + MAX_BATCH_SIZE, people))
        jobs = parties.split("import", strangers(len(numbers), WIDTH))
        for own in jobs:
            for number, job in zip(numbers, own, strict=True):
                job.organisation = "theirs" if every and number % every == 0 else "ours"
        expect("enrolled", parties.answer(jobs))
