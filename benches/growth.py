"""Time and memory at ten times the size."""

from collections.abc import Iterator

from benches.harness import MB, Row, Run, Target, database_bytes
from benches.people import expect, strangers


def measure(run: Run) -> Iterator[Row]:
    size, batch_size = run.pick((1900, 100), (40, 4))
    small, large = (_at(run, people, batch_size) for people in (size, 10 * size))
    yield {"people": size, **small}
    yield {"people": 10 * size, **large}
    bounded = ("CPU-seconds a batch", "peak memory, MB")
    yield {"people": "ratio", **{title: Target(large[title] / small[title], most=10) for title in bounded}}


def _at(run: Run, people: int, batch_size: int) -> dict[str, float]:
    cluster = run.cluster(people, batch_size=batch_size)
    requests = strangers(batch_size, cluster.width)
    with cluster.watch_memory() as memory, cluster.meter() as usage:
        expect("unique", cluster.client.check_many(requests))
    table = database_bytes(people, cluster.width)
    return {
        "CPU-seconds a batch": usage.cpu_s,
        "peak memory, MB": memory.peak / MB,
        "of which the database": table / MB,
        "of which the rest": (memory.peak - table) / MB,
    }
