"""What each shard does for a batch as shards are added, and what the coordinator does beside its own shard."""

from collections.abc import Iterator
from statistics import mean

import numpy as np
import psutil

from benches.cluster import Cluster
from benches.harness import MB, Row, Run, database_bytes
from benches.people import expect, strangers


def measure(run: Run) -> Iterator[Row]:
    run.close()
    people, batch_size, batches = run.pick((9600, 64, 4), (48, 4, 1))
    for shards, sizes in run.pick(
        [(1, [people]), (2, [people // 8, people]), (4, [people])], [(2, [people // 8, people])]
    ):
        with run.new_cluster(shards=shards, batch_size=batch_size) as cluster:
            processes = _processes(cluster)
            expect("unique", cluster.client.check_many(strangers(batch_size, cluster.width)))
            empty = _resident_bytes(processes[-1])
            for size in sizes:
                cluster.reload(batch_size=256)
                cluster.fill(size)
                cluster.reload(batch_size=batch_size)
                yield {
                    "shards": shards,
                    "people": size,
                    **_a_batch(cluster, processes, batch_size, batches),
                    "last shard's memory grew, MB": (_resident_bytes(processes[-1]) - empty) / MB,
                    "of which the database": database_bytes(size / shards, cluster.width) / MB,
                }


def _a_batch(cluster: Cluster, processes: list[list[psutil.Process]], batch_size: int, batches: int) -> Row:
    """The coordinator's own work is what its lasting threads do beyond another shard's. Lanes end with their screen."""
    number, requests = str(len(processes) - 1), strangers(batches * batch_size, cluster.width)

    def totals() -> np.ndarray:
        own_s = _lasting_s(processes[0]) - _lasting_s(processes[-1])
        return np.array([_cpu_s(processes[-1]), own_s, cluster.metric("shard_sent_bytes_total", shard=number)])

    expect("unique", cluster.client.check_many(strangers(batch_size, cluster.width)))  # touches the workspace
    before = totals()
    expect("unique", cluster.client.check_many(requests))
    last_s, own_s, sent = ((totals() - before) / batches).tolist()
    return {
        "last shard, CPU-ms a batch": 1000 * last_s,
        "coordinator's own, CPU-ms a batch": 1000 * own_s if len(processes) > 1 else "included",
        "last shard, MB sent a batch": sent / MB,
    }


def _processes(cluster: Cluster) -> list[list[psutil.Process]]:
    """By shard, then by party."""
    parties = [psutil.Process(process.pid) for process in cluster.processes.values()]
    shards = [[party, *sorted(party.children(), key=psutil.Process.cmdline)] for party in parties]
    return [list(same) for same in zip(*shards, strict=True)]


def _cpu_s(processes: list[psutil.Process]) -> float:
    return mean(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def _lasting_s(processes: list[psutil.Process]) -> float:
    return mean(sum(thread.user_time + thread.system_time for thread in process.threads()) for process in processes)


def _resident_bytes(processes: list[psutil.Process]) -> float:
    return mean(process.memory_info().rss for process in processes)
