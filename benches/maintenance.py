"""An operator's commands, and a start with and without a checkpoint. A row is one step, until the cluster is ready."""

import shutil
from collections.abc import Iterator

from benches.cluster import Cluster
from benches.harness import Row, Run, Target, seconds
from benches.people import expect, resident
from iris_mpc.trial import PARTIES


def measure(run: Run) -> Iterator[Row]:
    for people in run.pick([1200, 12_000], [40]):
        cluster = run.cluster(people)
        for row in _steps(cluster, large=people > 10_000):
            yield {"people": people, **row}
        expect("duplicate", cluster.client.check_many([resident(people // 2, cluster.width)]))


def _steps(cluster: Cluster, large: bool) -> Iterator[Row]:
    cluster.stop()
    for party in PARTIES:
        shutil.rmtree(cluster.settings(party).data_dir / "checkpoints")
    total_s, converting_s = seconds(cluster.start), _loading_s(cluster, converted=True)
    yield {"step": "start, converting again", "seconds": total_s, "of which loading": converting_s}

    cluster.stop()
    total_s, loading_s = seconds(cluster.start), _loading_s(cluster, converted=False)
    gain = converting_s / loading_s
    yield {
        "step": "start from the checkpoint",
        "seconds": total_s,
        "of which loading": loading_s,
        "x faster": Target(gain, least=10) if large else gain,
    }

    yield {"step": "`refresh`", "seconds": seconds(lambda: cluster.cli("refresh", party=0))}

    cluster.stop(2)
    shutil.rmtree(cluster.settings(2).data_dir)
    total_s = seconds(lambda: cluster.cli("recover", party=2)) + seconds(cluster.start)
    yield {"step": "`recover` an empty party", "seconds": total_s}
    cluster.catch_up()


def _loading_s(cluster: Cluster, converted: bool) -> float:
    if converted != (cluster.metric("converted_rows_total") > 0):
        raise RuntimeError("the parties did not start in the way that was to be timed")
    return cluster.metric("stage_seconds_total", stage="load")
