"""Publishes the cluster's reports as upstream's anonymised statistics."""

import asyncio
import hashlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
import structlog

from iris_mpc.cluster.distances import BUCKETS_TO_ONE
from iris_mpc.config.files import write
from iris_mpc.errors import IrisMpcError
from iris_mpc.iris.settings import BOTH
from iris_mpc.party.statistics.reports import distances, unpack_counts
from iris_mpc.service.health import Health
from iris_mpc.store.facts import StatisticsReport
from iris_mpc.upstream.sqs.aws import STATISTICS_PREFIX, Aws, AwsError, topic_entry

log = structlog.get_logger()

LOOK_S = 5.0
PUBLISHED = "statistics-published"  # in the data folder: the key of the last report that this party has published


class _UpstreamJob(NamedTuple):
    operation: str
    buckets: int
    mirror: bool = False
    each_eye: bool = False
    """Upstream's histograms of one eye are of the eyes that matched alone. Only a reauth's are of known pairs."""


_JOBS = {
    "verifications": _UpstreamJob("Reauth", 500, each_eye=True),
    "duplicates": _UpstreamJob("Uniqueness", 375),
    "mirrored": _UpstreamJob("Uniqueness", 375, mirror=True),
    "recoveries": _UpstreamJob("Recovery", 375),
}


class StatisticsPublisher:
    """Publishes each report once. What a crash makes it send again has the same id, and SNS drops it."""

    def __init__(self, aws: Aws, health: Health) -> None:
        self._aws, self._health, self._party = aws, health, health.settings().party
        self._file = health.settings().data_dir / PUBLISHED
        self._last: bytes | None = None

    async def keep_publishing(self) -> None:
        while True:
            try:
                if report := await asyncio.to_thread(self._next):
                    await self._publish(report)
                    await asyncio.to_thread(self._note, report.key)
                    continue
            except IrisMpcError as error:
                log.warning("publishing the statistics failed, and will be tried again", reason=str(error))
            await asyncio.sleep(LOOK_S if self._last is not None else LOOK_S / 50)

    def _next(self) -> StatisticsReport | None:
        if self._health.not_ready() or not (reporter := self._health.monitor.statistics):
            return None
        if self._last is None:
            try:
                self._last = bytes.fromhex(self._file.read_text())
            except (OSError, ValueError):  # the intake is new, or the party was rebuilt: older reports are not news
                self._note(max((report.key for report in reporter.reports(b"")), default=b""))
        return next(reporter.reports((self._last or b"") + b"\0"), None)

    def _note(self, key: bytes) -> None:
        self._last = key
        write(self._file, key.hex())

    async def _publish(self, report: StatisticsReport) -> None:
        if not (job := _JOBS.get(report.population)):
            return
        messages = [("anonymized_statistics", message) for message in _of_each_eye(report, job, self._party)]
        if report.eyes == BOTH:
            content = await asyncio.to_thread(_of_both_eyes, report, job, self._party)
            key = f"{STATISTICS_PREFIX}{1000 * report.time}_{hashlib.sha256(content).hexdigest()}.json"
            await self._aws.insist(partial(self._aws.upload_statistics, key, content))
            messages.append(("anonymized_statistics_2d", {"s3_key": key}))
        for number, (message_type, message) in enumerate(messages):
            name, text = f"statistics-{report.key.hex()}-{number}", msgspec.json.encode(message).decode()
            entry = topic_entry(self._party, name, text, {"message_type": message_type})
            await self._aws.insist(partial(self._send, entry))
            self._aws.count("statistics")

    async def _send(self, entry: dict[str, Any]) -> None:
        if failed := await self._aws.publish([entry]):
            raise AwsError(f"publishing statistics: {failed[0]}")


def _of_each_eye(report: StatisticsReport, job: _UpstreamJob, party: int) -> Iterator[dict[str, Any]]:
    found = distances([report])
    for eye, counts in (("Left", found.left), ("Right", found.right)):
        if counts and job.each_eye:
            buckets = [{"count": counts[b], "hamming_distance_bucket": _edges(b)} for b in range(job.buckets)]
            yield {"buckets": buckets, "n_buckets": job.buckets, "eye": eye, **_common(report, job, party)}


class _Cell(msgspec.Struct, gc=False):
    count: int
    left_hamming_distance_bucket: tuple[float, float]
    right_hamming_distance_bucket: tuple[float, float]


def _of_both_eyes(report: StatisticsReport, job: _UpstreamJob, party: int) -> bytes:
    counts = unpack_counts(report.cells, BOTH)[: job.buckets, : job.buckets].ravel().tolist()
    edges = itertools.product(map(_edges, range(job.buckets)), repeat=2)
    cells = [_Cell(count, *pair) for count, pair in zip(counts, edges, strict=True)]
    return msgspec.json.encode({"buckets": cells, "n_buckets_per_side": job.buckets, **_common(report, job, party)})


def _edges(bucket: int) -> tuple[float, float]:
    return bucket / BUCKETS_TO_ONE, (bucket + 1) / BUCKETS_TO_ONE


def _common(report: StatisticsReport, job: _UpstreamJob, party: int) -> dict[str, Any]:
    return {
        "match_distances_buffer_size": int(unpack_counts(report.cells, report.eyes).sum()),
        "party_id": party,
        "operation": job.operation,
        "distance_function": "f_h_d",
        "source": "aggregator",
        "start_time_utc_timestamp": report.began,
        "end_time_utc_timestamp": report.time,
        "is_mirror_orientation": job.mirror,
    }
