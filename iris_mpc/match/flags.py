"""The opened bits of a screen, as a bounded list of pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import TILE
from iris_mpc.mpc.shares import unpack


class Flags(NamedTuple):
    """The flagged pairs, sorted by query. A query that is over the limit has none listed."""

    query: NDArray[np.int64]
    slot: NDArray[np.int64]
    mirrored: NDArray[np.bool_]
    counts: NDArray[np.int64]  # by query: the distinct slots flagged, over the limit or not
    comparisons: int  # shifts of one eye of one query against one entry, padding and empty slots aside


class Tally:
    """What one lane has flagged. It stops listing a query's pairs once it alone has counted more than the limit."""

    def __init__(self, mirror: NDArray[np.bool_], limit: int) -> None:
        self._mirrored, self._limit = np.flatnonzero(mirror), limit
        self._query = np.concatenate([np.arange(len(mirror)), self._mirrored])  # by probe
        self.counts = np.zeros(len(mirror), np.int64)
        self.found = [np.zeros((3, 0), np.int64)]  # query, slot, mirrored

    def add(self, words: NDArray[np.uint32], tiles: NDArray[np.int64]) -> None:
        """Takes the flags of every probe against these tiles, [probes, tiles]."""
        queries = len(self.counts)
        distinct = words[:queries].copy()
        distinct[self._mirrored] |= words[queries:]
        self.counts += np.bitwise_count(distinct).sum(1, np.int64)
        listed = (words != 0) & (self.counts <= self._limit)[self._query, None]
        probe, column = np.divmod(np.flatnonzero(listed), len(tiles))
        word, bit = np.nonzero(unpack(np, words[probe, column, None]))
        probe = probe[word]
        self.found.append(np.stack([self._query[probe], TILE * tiles[column[word]] + bit, probe >= queries]))


def merge(tallies: Sequence[Tally], limit: int, comparisons: int) -> Flags:
    counts = np.sum([tally.counts for tally in tallies], 0)
    found = np.concatenate([part for tally in tallies for part in tally.found], 1)
    found = found[:, counts[found[0]] <= limit]
    query, slot, mirrored = found[:, np.lexsort(found[::-1])]
    return Flags(query, slot, mirrored == 1, counts, comparisons)
