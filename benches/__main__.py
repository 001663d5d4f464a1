"""Runs benchmarks, prints their tables, and saves them as JSON. A missed target is marked, and is no failure."""

import argparse
import importlib
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benches.harness import Run
from benches.results import DEFAULT_PATH, Results, Table, describe_machine, markdown

# In an order in which each can often use the cluster of the one before.
NAMES = [
    *("screen", "steps", "cores", "one_request", "conversion", "one_device", "streaming", "transports"),
    *("latency", "throughput"),
    *("maintenance", "checkpoints", "growth", "bulk", "input_size", "candidates", "link", "shards", "plan"),
    *("migration", "host_time", "retention", "flags", "rescreen", "spread", "offset_attack", "collection", "reading"),
    "audits",
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(NAMES)}")
    parser.add_argument("--tiny", action="store_true", help="show that they run; the figures mean nothing")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--output", type=Path, default=DEFAULT_PATH, help="default: %(default)s")
    parser.add_argument("--baseline", type=Path, help="a checkout of another commit, which host_time also times")
    given = parser.parse_args()
    if unknown := set(given.names) - set(NAMES):
        parser.error(f"no benchmark is called {min(unknown)}; there are {', '.join(NAMES)}")
    if given.baseline and not (given.baseline / "benches" / "alone.py").is_file():
        parser.error(f"{given.baseline} is not a checkout of this project")

    results = Results(describe_machine(), given.device, given.tiny)
    print(f"{results.machine}; device {results.device}")
    with (
        tempfile.TemporaryDirectory(prefix="iris-mpc-benches-") as folder,
        closing(Run(given.tiny, given.device, Path(folder), given.baseline)) as run,
    ):
        for name in given.names or NAMES:
            module, start = importlib.import_module(f"benches.{name}"), time.perf_counter()
            table = results.tables[name] = Table(list(module.measure(run)), round(time.perf_counter() - start, 1))
            print(f"\n{name} ({table.seconds:.0f} s): {module.__doc__}\n\n{markdown(table.rows)}", flush=True)
            results.save(given.output)


if __name__ == "__main__":
    main()
