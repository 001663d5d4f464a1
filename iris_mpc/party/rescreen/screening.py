"""The screen of one piece of a rescreen, under the same limits as the searches of the client that asked for it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import Indices
from iris_mpc.match.flags import unopened_pairs
from iris_mpc.match.queries import Queries, make_queries
from iris_mpc.match.screen import Earlier, Pace
from iris_mpc.match.spectra import convert_queries
from iris_mpc.mpc.shares import Shamir1
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.batch.pipeline import Pipeline
from iris_mpc.party.history.shares import as_bits
from iris_mpc.party.rescreen.plan import Piece
from iris_mpc.refusals import Code, Refusal

STOPPED = Refusal(Code.TOO_MANY_FLAGS, "the screen has flagged more pairs than it may open for one client at a time")


class QueryBlock(NamedTuple):
    """Stored people as queries. Converting one costs as much as hundreds of pairs, so it serves many pieces."""

    wanted: list[tuple[int, int]]  # serial ids and stamps
    serial_ids: Indices  # of those whose shares are intact
    queries: Queries | None
    spectra: Shamir1 | None


class Flagged(NamedTuple):
    pairs: NDArray[np.int64]  # [3, n]: the serial id of a query, that of the other person, and an orientation
    skipped: set[int]  # people who have not met everybody in the piece
    opened: set[tuple[int, ...]]  # those of the pairs whose flags were opened


def query_block(pipeline: Pipeline, serial_ids: Indices, last: QueryBlock | None) -> QueryBlock:
    """`last` again, if nobody in it has changed."""
    session, register = pipeline.session, pipeline.register
    wanted = [(serial_id, register.index.stamp(serial_id)) for serial_id in serial_ids.tolist()]
    if last and last.wanted == wanted:
        return last
    entries = register.shares.fetch([key for key in wanted if key[0] not in register.index.unscreened])
    intact = np.array([entry.serial_id for entry in entries], np.int64)
    if not entries:
        return QueryBlock(wanted, intact, None, None)
    spectra = register.gallery.get(intact) if register.gallery.eyes == 2 else None
    people = convert_queries(session, as_bits(entries, register.gallery.width), spectra)
    eyes = np.array([entry.eyes for entry in entries], np.uint8)
    return QueryBlock(wanted, intact, make_queries(session, people, eyes, pipeline.match), people.spectra)


def screen_piece(
    pipeline: Pipeline, piece: Piece, block: QueryBlock, client: str, tab: Tab, pace: Pace
) -> Flagged | Refusal:
    """The pairs that need a verdict, or why the piece must be done again."""
    register, backend = pipeline.register, pipeline.session.backend
    lost = np.isin(piece.entries, list(register.index.unscreened))
    skipped = {*np.setdiff1d(piece.queries, block.serial_ids).tolist(), *piece.entries[lost].tolist()}
    if block.queries is None or block.spectra is None:
        return Flagged(np.zeros((3, 0), np.int64), skipped, set())
    earlier, rows = None, np.arange(len(block.serial_ids))
    if piece.within:
        table = backend.scratch_table(register.gallery.width, register.gallery.eyes, len(rows))
        table.write(rows, backend.xp.ascontiguousarray(block.spectra[:, : table.eyes]))
        earlier = Earlier(table, block.queries.eyes, False, rows)
    entries, limit = piece.entries[~lost], pipeline.match.max_candidates
    allowances, no_look_back = pipeline.allowances_for(tab, [client] * len(rows)), register.history.head.db_len
    flags = register.gallery.screen(block.queries, earlier, no_look_back, limit, pace, allowances, among=entries)
    tab.count_drops(client, int(flags.spent.stopped.sum() + (flags.counts > limit).sum()))
    if flags.spent.stopped.any():
        tab.count_searches(client, 0, int(flags.spent.shown[2].sum()))
        return STOPPED
    pipeline.monitor.comparisons.inc(flags.comparisons)
    skipped.update(block.serial_ids[flags.counts > limit].tolist())
    listed, unopened = np.stack(flags[:3]), unopened_pairs(block.queries, allowances, flags.spent)
    query, slot, _ = unopened
    unopened = unopened[
        :, np.where(slot > 0, np.isin(slot, entries), -1 - slot < query) & (flags.counts <= limit)[query]
    ]
    # The flags of a query that has too many get no verdict, and are not free.
    tab.count_searches(client, 0, max(0, int(flags.spent.shown[2].sum()) - listed.shape[1]))
    opened = _named(listed[:, np.isin(flags.slot, flags.spent.shown[1])], block)
    pairs = _named(np.unique(np.hstack([listed, unopened]), axis=1), block)
    return Flagged(pairs, skipped, set(map(tuple, opened.T.tolist())))


def _named(pairs: NDArray[np.int64], block: QueryBlock) -> NDArray[np.int64]:
    """With serial ids in place of the block's queries and of the screen's slots."""
    query, slot, orientation = pairs
    others = np.where(slot > 0, slot, block.serial_ids[np.maximum(-1 - slot, 0)])
    return np.stack([block.serial_ids[query], others, orientation])
