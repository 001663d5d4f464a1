"""Third stage: finds the pairs that need a verdict. They are those that the screen flags, and those that jobs name."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import Backend, rows_of
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.index import Index
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.settings import MatchSettings
from iris_mpc.match.allowances import Allowances
from iris_mpc.match.flags import unopened_pairs
from iris_mpc.match.queries import Queries, make_queries
from iris_mpc.match.screen import Earlier, Pace
from iris_mpc.match.spectra import Converted
from iris_mpc.mpc import Session
from iris_mpc.party.batch.batch import Batch, Templates
from iris_mpc.refusals import Code, Refusal

PAIR = np.dtype([("other", np.int64), ("row", np.int64), ("orientation", np.int64)])
"""A row of the templates against `other`: a stored serial id, or an earlier row as `other_row` reads it."""

STOPPED = Refusal(Code.TOO_MANY_FLAGS, "the screen has flagged more pairs than it may open for one request")


def other_row(other: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows that negative values of `other` stand for: -1 is row 0, -2 is row 1, and so on."""
    return -1 - other


class Screened(NamedTuple):
    pairs: NDArray[np.void]  # those that were flagged
    unopened: NDArray[np.void]  # those whose flags an allowance has kept closed, so that each needs a verdict
    refusals: dict[int, Refusal]  # by row: of those that resemble too many people
    comparisons: int
    rows: dict[str, list[int]]  # those that searched, by client, in the order of the numbers in `shown`
    shown: NDArray[np.int64]  # as `Spent.shown`
    stopped: set[str]  # the clients that had too many flags in all, whose searches are incomplete
    either_after: int | None = None  # one eye was enough above this serial id, and against the batch's own records


def screen_batch(
    batch: Batch,
    templates: Templates,
    session: Session,
    gallery: Gallery,
    match: MatchSettings,
    pace: Pace,
    allowances_for: Callable[[list[str]], Allowances],
) -> Screened:
    """Screens each row that searches against the gallery, and against the rows before it that may be stored."""
    rows, no_pairs = np.flatnonzero([task.runs and task.job.kind.searches for task in batch.rows]), np.empty(0, PAIR)
    if not len(rows):
        return Screened(no_pairs, no_pairs, {}, 0, {}, np.zeros((3, 0), np.int64), set())
    queries = _queries(batch, templates, rows, session, match)
    lookback = max(lookbacks(batch, match)[rows].tolist())
    earlier = _earlier(batch, templates, rows, session.backend, gallery.eyes, lookback)
    searchers = [batch.rows[row].job.client for row in rows]
    limit, allowances = match.max_candidates, allowances_for(searchers)
    either_after = max(0, batch.head.db_len - lookback)
    flags = gallery.screen(queries, earlier, either_after, limit, pace, allowances)
    by_client = {name: rows[allowances.client == n].tolist() for n, name in enumerate(dict.fromkeys(searchers))}
    stopped = {name for name, is_stopped in zip(by_client, flags.spent.stopped, strict=True) if is_stopped}
    cause = f"the templates resemble more than {limit} entries (match.max_candidates)"
    refusals = dict.fromkeys(rows[flags.counts > limit].tolist(), Refusal(Code.TOO_MANY_CANDIDATES, cause))
    refusals |= {by_client[name][0]: STOPPED for name in stopped if len(by_client[name]) == 1}
    query, other, orientation = unopened_pairs(queries, allowances, flags.spent)
    unopened = _as_pairs(other, rows[query], orientation)[other_row(other) < rows[query]]
    flagged = _as_pairs(flags.slot, rows[flags.query], flags.orientation)
    screened = Screened(flagged, unopened, refusals, flags.comparisons, by_client, flags.spent.shown, stopped)
    return screened._replace(either_after=either_after) if lookback else screened


def _as_pairs(other: NDArray[np.int64], row: NDArray[np.int64], orientation: NDArray[np.int64]) -> NDArray[np.void]:
    pairs = np.empty(len(other), PAIR)
    pairs["other"], pairs["row"], pairs["orientation"] = other, row, orientation
    return pairs


def lookbacks(batch: Batch, match: MatchSettings) -> NDArray[np.int64]:
    """Each row's look-back."""
    return np.array([task.job.procedure.lookback(task.job.kind, match) for task in batch.rows], np.int64)


def list_candidates(batch: Batch, screened: Screened, index: Index, match: MatchSettings) -> NDArray[np.void]:
    """The distinct pairs, flagged or named, of the tasks that still run. They are sorted by `other`."""
    named = np.array(list(_named(batch, index, match)), PAIR)
    pairs: NDArray[np.void] = np.unique(np.concatenate([screened.pairs, screened.unopened, named]))
    runs = np.array([task.runs for task in batch.rows])
    # New templates are no duplicate of the person whose templates they replace.
    itself = np.array([0 if task.job.kind.verifies else task.target or 0 for task in batch.rows])
    return pairs.compress(runs[pairs["row"]] & (pairs["other"] != itself[pairs["row"]]))


def _named(batch: Batch, index: Index, match: MatchSettings) -> Iterator[tuple[int, int, Orientation]]:
    """A verification's target; and for a search, its either-eye people, and those whose spectra were lost to damage."""
    for task in batch.rows:
        job = task.job
        if task.runs and task.target and job.kind.verifies:
            yield task.target, task.row, Orientation.PLAIN
        if task.runs and job.kind.searches:
            for serial_id in filter(index.stamp, (*job.either_eye_serial_ids, *index.unscreened)):
                yield from ((serial_id, task.row, orientation) for orientation in job.procedure.orientations(match))


def _queries(
    batch: Batch, templates: Templates, rows: NDArray[np.int64], session: Session, match: MatchSettings
) -> Queries:
    people = Converted._make(rows_of(session.backend, part, rows) for part in templates.converted)
    orientations = np.zeros((len(rows), len(Orientation)), bool)
    for wanted, row in zip(orientations, rows, strict=True):
        wanted[batch.rows[row].job.procedure.orientations(match)] = True
    return make_queries(session, people, templates.eyes[rows], match, orientations)


def _earlier(
    batch: Batch, templates: Templates, rows: NDArray[np.int64], backend: Backend, eyes: int, lookback: int
) -> Earlier | None:
    """The templates that tasks before the last of these rows may store, as a table."""
    stores = np.array([task.runs and task.job.kind.stores_templates for task in batch.rows[: rows[-1]]], bool)
    if not stores.any():
        return None
    spectra = backend.xp.ascontiguousarray(templates.converted.spectra[: len(stores), :eyes])
    table = backend.scratch_table(spectra.shape[2], eyes, len(stores))
    table.write(np.arange(len(stores)), spectra)
    return Earlier(table, np.where(stores, templates.eyes[: len(stores)], 0), lookback > 0, rows)
