"""When checkpoints are taken."""

from iris_mpc.config.tables import CheckpointSettings
from iris_mpc.gallery.cache.tuner import Tuner
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.shard import ShardStatus


class CheckpointSchedule:
    """Flushes the gallery's cache at each checkpoint, and times the flushes to find an interval that costs little."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self._tuner = gallery, Tuner()
        self._started = 0  # the batch of the last flush begun
        self._timed = 0  # and of the last one that the tuner has heard of
        self._stalled_s = 0.0
        self._disturbed = False  # a flush has run beside the current batch

    def wanted_interval(self, settings: CheckpointSettings) -> int:
        return self._tuner.interval(settings.max_overhead) if settings.interval == "auto" else settings.interval

    def flush(self, batch: int) -> None:
        self._gallery.flush(batch)
        self._started, self._disturbed = batch, True

    def observe(self, status: ShardStatus) -> None:
        """Called between batches, to hear of a flush that has ended."""
        flushed = status.flushed
        if flushed.batch > self._timed:
            if not flushed.error:
                self._tuner.flush(status.stalled_s - self._stalled_s, flushed.seconds)
            self._timed, self._stalled_s = flushed.batch, status.stalled_s

    def time_batch(self, seconds: float, batch_size: int, db_len: int) -> None:
        """Notes a batch that changed people, before its own flush starts."""
        self._tuner.batch(seconds, disturbed=self._disturbed, batch_size=batch_size, db_len=db_len)
        self._disturbed = self._timed < self._started
