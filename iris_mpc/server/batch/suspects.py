"""Finds a request that keeps failing its batch: first smaller batches, then alone, then a rejection."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.server.inbox import MAX_REQUESTS
from iris_mpc.server.job import Job

MAX_STRIKES = 9  # the last three of them alone


def admissible(strikes: Sequence[int]) -> int:
    """How many requests, from the first, may share a batch. A single failure is put down to a party."""
    room = len(strikes)
    for position, count in enumerate(strikes):
        room = min(room, max(1, MAX_BATCH_SIZE >> 2 * max(0, count - 1)))
        if position >= room:
            return position
    return len(strikes)


class Strikes:
    """How many batches have failed with each request in them, across attempts, epochs and restarts.

    A strike is given before the batch, and cleared with the answer, so that it counts even if the process dies.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._counts: dict[bytes, int] = {}  # oldest first
        with suppress(OSError, msgspec.DecodeError):
            self._counts = msgspec.msgpack.decode(file.read_bytes().rstrip(b"\0"), type=dict[bytes, int])

    def strike(self, jobs: Sequence[Job]) -> list[int]:
        """Strikes those of the jobs that may share a batch, and returns how many strikes each had before."""
        counts = [self._counts.get(job.key, 0) for job in jobs]
        del counts[admissible(counts) :]
        self._set({job.key: count + 1 for job, count in zip(jobs, counts, strict=False)})
        return counts

    def take_back(self, jobs: Iterable[Job]) -> None:
        """For jobs that did not run after all."""
        self._set({job.key: self._counts.get(job.key, 1) - 1 for job in jobs})

    def clear(self, jobs: Iterable[Job]) -> None:
        self._set({job.key: 0 for job in jobs})

    def _set(self, counts: dict[bytes, int]) -> None:
        if not counts:
            return
        merged = [(key, count) for key, count in (self._counts | counts).items() if count]
        self._counts = dict(merged[-MAX_REQUESTS:])
        # Neither truncated nor synced, which would cost every batch time. Losing the file does no harm.
        with suppress(OSError), os.fdopen(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
            file.write(msgspec.msgpack.encode(self._counts).ljust(os.fstat(file.fileno()).st_size, b"\0"))
