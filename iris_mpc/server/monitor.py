"""What the batch loop reports about itself. It writes; status, health checks and metrics read."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Monitor:
    not_ready: str | None = "starting"
    db_len: int = 0
    batch: int = 0
    timeline: int = 0
    batch_size: int = 0
    transport: str = ""
    resident_share: float = 1.0
    checkpoint_interval: int | None = None
    refresh_left: int = 0
    last_batch_fill: int = 0
    comparisons_per_s: float = 0.0  # in the last screen
    last_beat: float = field(default_factory=time.monotonic)  # the loop is stalled if this grows old

    # Totals since the start
    progress: int = 0
    epochs: int = 0
    internal_errors: int = 0
    batches: int = 0
    comparisons: int = 0
    candidates: int = 0
    repaired_rows: int = 0
    converted_rows: int = 0
    results: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and status
    intake_events: Counter[str] = field(default_factory=Counter)  # of intakes other than HTTP, by name
    bytes_sent: Counter[int] = field(default_factory=Counter)  # by peer
    shard_bytes_sent: Counter[int] = field(default_factory=Counter)  # the same bytes, by shard
    stage_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def beat(self) -> None:
        self.last_beat = time.monotonic()

    def advance(self) -> None:
        self.progress += 1
        self.beat()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.stage_seconds[name] += time.perf_counter() - start
        self.advance()
