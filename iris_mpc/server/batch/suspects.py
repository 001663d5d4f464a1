"""Finds a request that keeps failing its batch: first smaller batches, then alone, then a rejection."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.server.inbox import MAX_REQUESTS
from iris_mpc.server.job import Job

MAX_STRIKES = 9  # the last three of them alone


def company(strikes: int) -> int:
    """The largest batch for a request that has been in so many failed ones. One failure is a party's, not its own."""
    return max(1, MAX_BATCH_SIZE >> 2 * max(0, strikes - 1))


class Strikes:
    """How many batches have failed with each request in them, across attempts and epochs."""

    def __init__(self) -> None:
        self._counts: OrderedDict[bytes, int] = OrderedDict()

    def of(self, job: Job) -> int:
        return self._counts.get(job.key, 0)

    @contextmanager
    def blaming(self, jobs: Iterable[Job]) -> Iterator[None]:
        """If the block fails, each of the jobs gets a strike."""
        try:
            yield
        except Exception:
            for key in {job.key for job in jobs}:
                self._counts[key] = self._counts.pop(key, 0) + 1
            while len(self._counts) > MAX_REQUESTS:
                self._counts.popitem(last=False)
            raise

    def clear(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._counts.pop(job.key, None)
