"""The screen: a cheap test of every query against every entry, which never misses a match.

docs/protocol.md has the proof.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import SCREEN_BITS, TILE, Array, Table
from iris_mpc.iris.settings import SHIFTS
from iris_mpc.match.eyes import join_eyes, present
from iris_mpc.match.flags import Flags, Tally, merge
from iris_mpc.match.spectra import make_probes
from iris_mpc.mpc.gates import all_of, open_bits
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits, concatenate, pack
from iris_mpc.mpc.sign import top_bit

__all__ = ["Flags", "Pace", "Queries", "screen"]

CHUNKS_AN_OPENING = 8  # a lane's chunks that share the last eight rounds, whose messages are small
_BLOCK_WORDS = 16  # of ChaCha20
_FINEST_CUT = 4


class Queries(NamedTuple):
    spectra: Array  # on the device, uint16 [n, 2, width, ROWS]
    eyes: NDArray[np.uint8]
    mirror: NDArray[np.bool_]  # also screen the mirror image


class Pace(NamedTuple):
    """Equal at all three parties. It never changes which matches are found."""

    chunk_pairs: int
    lanes: int


class _Chunk(NamedTuple):
    tiles: range
    turn: int


def screen(
    session: Session,
    queries: Queries,
    table: Table,
    entry_eyes: NDArray[np.uint8],
    *,
    either_from: int,
    limit: int,
    pace: Pace,
    before: NDArray[np.int64] | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Flags:
    """Flags the pairs of a query and a slot that may match. `entry_eyes` is 0 for an empty slot.

    One eye is enough from slot `either_from` on. With `before`, query i meets only the slots below before[i].
    `advance` is called after each chunk, from the lane's thread.

    Ten rounds a chunk and eight an opening, and 20 bits a comparison. Opens one bit for each pair that meets, in each
    orientation. Where the table lacks the eye that would decide, the pair is flagged and nothing is opened.
    """
    scope = _Scope(session, queries, table.eyes, entry_eyes, either_from, before)
    chunks = _plan(scope.used_tiles, table.eyes * scope.probes, pace, session.next_lead())
    if not chunks:
        return merge([Tally(queries.mirror, limit)], limit, 0)
    probes = session.backend.prepare(make_probes(session, queries.spectra, queries.mirror, table.eyes))
    lanes = min(pace.lanes, len(chunks))

    def run(index: int, lane: Session) -> Tally:
        tally, mine = Tally(queries.mirror, limit), chunks[index::lanes]
        for start in range(0, len(mine), CHUNKS_AN_OPENING):
            group, signs = mine[start : start + CHUNKS_AN_OPENING], []
            for chunk in group:
                signs.append(_signs(lane, probes, table, chunk))
                advance()
            tiles = np.concatenate([chunk.tiles for chunk in group])
            tally.add(scope.open(lane, _hits(lane, signs, table.eyes, scope.probes), tiles), tiles)
        return tally

    return merge(session.in_lanes(lanes, run), limit, len(SHIFTS) * table.eyes * scope.pairs)


def _plan(used_tiles: NDArray[np.bool_], probe_eyes: int, pace: Pace, lead: int) -> list[_Chunk]:
    """Runs of tiles, each to meet all probes at once, so that the table is read once."""
    if not probe_eyes:
        return []
    size = max(1, pace.chunk_pairs // (TILE * probe_eyes))
    whole_blocks = _BLOCK_WORDS // math.gcd(_BLOCK_WORDS, probe_eyes)
    if size > whole_blocks:
        size -= size % whole_blocks
    # The table is cut finer to give the lanes equal work, but not so fine that rounds cost more than they save.
    each = max(1, -(-len(used_tiles) // (pace.lanes * size)))
    share = max(-(-len(used_tiles) // (pace.lanes * each)), size // _FINEST_CUT, 1)
    size = min(size, share + -share % whole_blocks)
    runs = [range(first, min(first + size, len(used_tiles))) for first in range(0, len(used_tiles), size)]
    runs = [run for run in runs if used_tiles[run.start : run.stop].any()]
    return [_Chunk(run, lead + i) for i, run in enumerate(runs)]


def _signs(session: Session, probes: Any, table: Table, chunk: _Chunk) -> Bits:
    """Whether each rounded score is negative, [shifts, eyes x probes x tiles].

    Three roundings lose less than 1.5 steps, so one step added keeps every positive score from going negative.
    """
    first, tiles = TILE * chunk.tiles.start, len(chunk.tiles)
    planes = session.backend.scores(probes, table, first, tiles, session.streams("dither"), session.constant(1))
    signs = top_bit(session, planes.reshape(SCREEN_BITS, -1), chunk.turn)
    return signs.map(lambda words: words.reshape(len(SHIFTS), -1))


def _hits(session: Session, signs: Sequence[Bits], eyes: int, probes: int) -> Bits:
    """The signs of some chunks to "some shift is not negative", [eyes, probes, their tiles]."""
    xp = session.xp
    ends = np.cumsum([chunk.own.shape[1] for chunk in signs])[:-1].tolist()
    hits = ~all_of(session, concatenate(xp, signs, 1))
    return hits.map(lambda words: xp.concatenate([x.reshape(eyes, probes, -1) for x in xp.split(words, ends)], 2))


class _Scope:
    """Which pairs meet, with which eyes and under which rule. All of it is public."""

    def __init__(
        self,
        session: Session,
        queries: Queries,
        eyes: int,
        entry_eyes: NDArray[np.uint8],
        either_from: int,
        before: NDArray[np.int64] | None,
    ) -> None:
        to_device, count = session.backend.to_device, len(queries.eyes)
        query = np.concatenate([np.arange(count), np.flatnonzero(queries.mirror)])
        ends = np.full(len(query), len(entry_eyes)) if before is None else np.clip(before[query], 0, len(entry_eyes))
        entry_eyes = entry_eyes[: ends.max(initial=0)]
        entries = pack(np, present(entry_eyes))
        used = np.flatnonzero(entries[0] | entries[1])
        self.probes = len(query)
        self.used_tiles = entries.any(0)[: used[-1] + 1 if len(used) else 0]
        self.pairs = sum(
            int(times * np.count_nonzero(entry_eyes[:end]))
            for end, times in zip(*np.unique(ends, return_counts=True), strict=True)
        )
        has = present(queries.eyes[query], np.arange(len(query)) >= count)
        self._eyes, self._either_from = eyes, min(max(either_from, 0), len(entry_eyes))
        self._entries, self._ends = to_device(entries), to_device(ends[:, None])
        self._probes = to_device(has[:, :, None] * np.uint32(0xFFFFFFFF))
        self._low_bits = to_device(np.array([(1 << i) - 1 for i in range(TILE + 1)], np.uint32))

    def open(self, session: Session, hits: Bits, tiles: NDArray[np.int64]) -> NDArray[np.uint32]:
        """The flags, [probes, tiles], on the host."""
        xp, tiles = session.xp, session.backend.to_device(tiles)

        def below(slot: Array) -> Array:
            return self._low_bits[xp.clip(slot - TILE * tiles, 0, TILE)]

        compared = self._probes & self._entries[:, None, tiles] & below(self._ends)
        meet, either = compared[0] | compared[1], ~below(self._either_from)
        if self._eyes == 2:
            return open_bits(session, join_eyes(session, hits, compared, either), meet)
        screened = compared[0] & ~either
        unscreened: NDArray[np.uint32] = session.backend.to_host(meet & ~screened)
        return open_bits(session, hits.take(0), screened) | unscreened
