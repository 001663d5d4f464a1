"""The command's memory on a long file. Its people repeat, so the parties replay their answers and store few."""

import subprocess
import time
from collections.abc import Iterator

import psutil

from benches.harness import MB, Row, Run
from benches.people import expect, strangers, write_people


def measure(run: Run) -> Iterator[Row]:
    cluster = run.cluster(0, batch_size=1024)
    people = strangers(run.pick(2000, 5), cluster.width)
    expect("enrolled", cluster.client.import_many(people))
    for times in run.pick([1, 100], [10]):
        file = write_people(cluster.directory / "long.jsonl", people, times)
        start = time.perf_counter()
        peak = _peak_bytes(cluster.command_line("import", file))
        yield {
            "records": times * len(people),
            "file, MB": file.stat().st_size / MB,
            "records/s": times * len(people) / (time.perf_counter() - start),
            "peak memory, MB": peak / MB,
        }
        file.unlink()


def _peak_bytes(command: list[str]) -> int:
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak
