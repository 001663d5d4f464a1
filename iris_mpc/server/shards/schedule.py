"""When checkpoints are taken, and what they cost."""

from iris_mpc.server.settings import CheckpointSettings
from iris_mpc.server.shards.group import ShardGroup
from iris_mpc.server.shards.shard import ShardStatus
from iris_mpc.server.shards.tuner import Tuner
from iris_mpc.store.records import Head


class Schedule:
    def __init__(self, shards: ShardGroup) -> None:
        self._shards, self._tuner = shards, Tuner()
        self._started = 0  # the batch of the last checkpoint begun
        self._timed = 0  # and of the last one that the tuner has heard of
        self._stalled_s = 0.0
        self._disturbed = False

    def wanted_interval(self, settings: CheckpointSettings) -> int:
        return self._tuner.interval(settings.max_overhead) if settings.interval == "auto" else settings.interval

    @staticmethod
    def is_due(head: Head, interval: int) -> bool:
        """Whether the batch after `head` takes a checkpoint."""
        return head.batch + 1 - max((checkpoint.batch for checkpoint in head.checkpoints), default=0) >= interval

    def start(self, batch: int) -> None:
        self._shards.checkpoint(batch)
        self._started, self._disturbed = batch, True

    def observe(self, status: ShardStatus) -> None:
        """Called between batches."""
        written = status.written
        if written.batch > self._timed:
            if not written.error:
                self._tuner.checkpoint(status.stalled_s - self._stalled_s, written.seconds)
            self._timed, self._stalled_s = written.batch, status.stalled_s

    def time_batch(self, seconds: float, batch_size: int, db_len: int) -> None:
        """Notes a batch that wrote, before its own checkpoint starts."""
        self._tuner.batch(seconds, disturbed=self._disturbed, batch_size=batch_size, db_len=db_len)
        self._disturbed = self._timed < self._started
