"""Enrolments through three real processes, for all of a party's CPU time, beside the direct products."""

from collections.abc import Iterator

from benches.cluster import Rule
from benches.harness import Row, Run, Target
from benches.people import expect, strangers
from iris_mpc.tools.bench.direct import direct_rate

GOAL = 20  # times the direct products
CASES: list[tuple[Rule, int, int, int]] = [  # with the width, the eyes screened and the batch size
    ("default", 200, 2, 256),  # first, since the benchmark before leaves such a cluster
    ("upstream", 200, 2, 256),
    ("upstream", 200, 2, 64),
    ("upstream", 200, 1, 256),
    ("upstream", 256, 2, 256),
    ("default", 256, 2, 256),
]


def measure(run: Run) -> Iterator[Row]:
    """Of three runs, each with its own timing of the direct products, the one with the median ratio."""
    for rule, width, eyes, batch_size in run.pick(CASES, [("default", 200, 2, 4)]):
        cluster, requests = run.cluster(run.pick(12_000, 40), width, eyes, batch_size, rule), run.pick(256, 8)
        expect("unique", cluster.client.check_many(strangers(min(batch_size, 64), width)))  # warms up
        runs = []
        for _ in range(run.pick(3, 1)):
            people = strangers(requests, width)
            with cluster.meter() as usage:
                expect("enrolled", cluster.client.enroll_many(people))
            runs.append(
                (usage.comparisons / usage.cpu_s, direct_rate("cpu", width, 2 * batch_size, run.pick(3, 0)).rate, usage)
            )
        rate, direct, usage = sorted(runs, key=lambda figures: figures[0] / figures[1])[len(runs) // 2]
        yield {
            "rule": rule,
            "width": str(width),
            "eyes": str(eyes),
            "batch": str(batch_size),
            "M comparisons a CPU-second": rate / 1e6,
            "direct, M/s": direct / 1e6,
            "x direct, a comparison": Target(rate / direct, least=GOAL),
            "x direct, a pair": rate / eyes / direct,
            "CPU ms a request": 1000 * usage.cpu_s / requests,
            "requests/s": requests / usage.wall_s,
            "bits a comparison, all counted": 8 * usage.sent_bytes / usage.comparisons,
        }
