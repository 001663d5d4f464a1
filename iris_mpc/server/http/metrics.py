"""A party's Prometheus metrics, read from its state at each scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from iris_mpc.net.identity import expiry
from iris_mpc.server.health import Health
from iris_mpc.server.http.app import Api
from iris_mpc.server.reload import LiveSettings


@dataclass(eq=False)
class PartyCollector(Collector):
    live: LiveSettings
    health: Health
    api: Api

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        yield from self._counters()

    def _gauges(self) -> Iterator[Metric]:
        monitor, status = self.health.monitor, self.health.status()
        for name, description, value in (
            ("ready", "1 while the party takes requests", status.ready),
            ("loop_silence_seconds", "Time since the batch loop last showed life", self.health.silence_s()),
            ("queue_depth", "Requests in the queue", status.queued),
            ("batch_size", "The batch size in force", status.batch_size),
            ("wanted_batch_size", "The batch size that this party wants", status.wanted_batch_size),
            ("batch_fill", "Requests in the last batch", monitor.last_batch_fill),
            ("db_len", "Serial ids given out, deleted ones included", status.db_len),
            ("settled_batch", "The number of the last settled batch", status.batch),
            ("comparisons_per_second", "The rate of the last screen", monitor.comparisons_per_s),
            ("resident_share", "The share of the database that is on the device", status.resident_share),
            ("checkpoint_interval_batches", "The checkpoint interval in force", status.checkpoint_interval),
            ("refresh_left", "Serial ids that a refresh has yet to reach", status.refresh_left),
        ):
            yield GaugeMetricFamily(f"iris_mpc_{name}", description, value or 0)

        ends = GaugeMetricFamily(
            "iris_mpc_certificate_expiry_timestamp_seconds",
            "When this party's certificate in use, or a peer's newest, expires",
            labels=["party"],
        )
        for party, card in enumerate(self.live().cluster.parties):
            end = self.live.certificate.expiry if party == status.party else max(map(expiry, card.certificates))
            ends.add_metric([str(party)], end.timestamp())
        yield ends

    def _counters(self) -> Iterator[Metric]:
        monitor = self.health.monitor
        for name, description, value in (
            ("epochs", "Meetings of the three parties", monitor.epochs),
            ("internal_errors", "Failures of this party's own code, each in the log", monitor.internal_errors),
            ("batches", "Batches run", monitor.batches),
            ("comparisons", "Shifts of one eye compared with one entry", monitor.comparisons),
            ("candidates", "Pairs that the screen passed to the verdict", monitor.candidates),
            ("repaired_rows", "Rows rebuilt from the other parties", monitor.repaired_rows),
            ("converted_rows", "Rows converted from stored bits to spectra", monitor.converted_rows),
        ):
            yield CounterMetricFamily(f"iris_mpc_{name}", description, value)

        results = Counter(dict(monitor.results))
        results.update({(kind, "rejected"): count for kind, count in self.api.intake.rejected.items()})
        yield _labelled("results", "Requests answered", ["kind", "status"], results)
        yield _labelled("sent_bytes", "Bytes sent to each peer", ["peer"], monitor.bytes_sent)
        yield _labelled("shard_sent_bytes", "Bytes sent by each shard", ["shard"], monitor.shard_bytes_sent)
        yield _labelled("stage_seconds", "Time in each stage of a batch", ["stage"], monitor.stage_seconds)
        yield _labelled("intake_events", "What the SQS intake has met", ["event"], monitor.intake_events)
        yield _labelled("http_refusals", "HTTP requests turned away", ["code"], self.api.refusals)


def _labelled(name: str, description: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"iris_mpc_{name}", description, labels=labels)
    for key, value in dict(values).items():  # a copy, since the batch loop goes on writing
        family.add_metric([str(part) for part in (key if isinstance(key, tuple) else [key])], value)
    return family
