"""Whether a party can serve, and what it tells clients about itself."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from iris_mpc.api import PartyStatus
from iris_mpc.server.inbox import Inbox
from iris_mpc.server.monitor import Monitor
from iris_mpc.server.settings import Settings

STALL_S = 60


@dataclass
class Health:
    settings: Callable[[], Settings]
    inbox: Inbox
    monitor: Monitor
    device: str = ""
    stopping: bool = False
    on_hold: Callable[[], str | None] = lambda: None
    """Why clients must wait although the party is ready. An intake may set it."""

    def silence_s(self) -> float:
        return time.monotonic() - self.monitor.last_beat

    def not_ready(self) -> str | None:
        """Why the party takes no requests now."""
        if self.stopping:
            return "stopping"
        if (silence := self.silence_s()) > max(STALL_S, 3 * self.settings().peer_timeout):
            before = f" (before that: {self.monitor.not_ready})" if self.monitor.not_ready else ""
            return f"the batch loop has stalled for {silence:.0f} s{before}"
        return self.monitor.not_ready

    def status(self) -> PartyStatus:
        settings, monitor, reason = self.settings(), self.monitor, self.not_ready()
        return PartyStatus(
            party=settings.party,
            ready=reason is None,
            reason=reason,
            db_len=monitor.db_len,
            batch_size=monitor.batch_size,
            wanted_batch_size=settings.batch_size,
            batch_size_source=settings.source("batch_size"),
            batch=monitor.batch,
            timeline=monitor.timeline,
            queued=len(self.inbox),
            progress=monitor.progress,
            device=self.device,
            transport=monitor.transport,
            shards=settings.cluster.shards,
            resident_share=monitor.resident_share,
            checkpoint_interval=monitor.checkpoint_interval,
            refresh_left=monitor.refresh_left,
        )
