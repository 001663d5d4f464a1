"""The steps of the rescreens that are running. Each organisation has one in turn."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import structlog
from msgspec.structs import replace
from numpy.typing import NDArray

from iris_mpc.gallery.index import Index
from iris_mpc.match.screen import Pace
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.background.work import BackgroundWork
from iris_mpc.party.batch.pipeline import Pipeline
from iris_mpc.party.history.write import Write
from iris_mpc.party.pauses import refusal_for
from iris_mpc.party.rescreen.plan import BLOCK, Piece, SweepPlan
from iris_mpc.party.rescreen.screening import QueryBlock, query_block, screen_piece
from iris_mpc.party.rescreen.verdicts import Judged, findings_for, judge_pairs, retractions, split_off_step
from iris_mpc.party.sync.agreement import Agreement
from iris_mpc.refusals import Refusal
from iris_mpc.store.facts import Fact
from iris_mpc.store.progress import Rescreen, Sweep

log = structlog.get_logger()

MAX_SKIPPED = 32  # that a head lists


@dataclass
class _Screened:
    """A piece whose flagged pairs are being judged. It is only in memory: a new epoch screens the piece again."""

    sweep: Sweep
    piece: Piece
    waiting: NDArray[np.int64]
    skipped: set[int]
    opened: set[tuple[int, ...]]
    upheld: set[tuple[int, int]] = field(default_factory=set)


class Rescreens(BackgroundWork):
    """A step screens one piece and judges what it flags. If that is a lot, the verdicts take further steps."""

    name = "rescreen"

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._index, match = pipeline.register.index, pipeline.match
        basis = match.threshold, match.slack, match.min_overlap, match.orientations, self.history.head.timeline
        self._basis = hashlib.sha256(msgspec.msgpack.encode(basis)).digest()[:8]
        self._time = 0  # of the step that is being taken
        self._blocks: dict[str, QueryBlock] = {}  # by organisation, as is the next
        self._screened: dict[str, _Screened] = {}

    def is_due(self, agreement: Agreement) -> bool:
        running = {rescreen.organisation for rescreen in self.history.head.rescreens if rescreen.running}
        due = bool(running) and not agreement.conditions.full
        # No spectra of a person who may have been erased are kept beyond the next piece.
        self._blocks = {name: block for name, block in self._blocks.items() if due and name in running}
        return due

    def step(self, agreement: Agreement, failures: int) -> Write:
        head = self.history.head
        self._time = max(agreement.conditions.time, head.time)
        before = next(rescreen for rescreen in head.rescreens if rescreen.running)
        tab, pace = self.pipeline.open_tab(agreement.conditions.time), agreement.conditions.pace
        after, facts = self._advance(replace(before, steps=before.steps + 1), tab, pace, failures)
        if not after.running:
            counts = {"found": after.found, "withdrawn": after.withdrawn, "skipped": after.skipped}
            log.info("a rescreen has ended", organisation=after.organisation, stopped=after.stopped or None, **counts)
        others = (rescreen for rescreen in head.rescreens if rescreen is not before)
        return tab.added_to(Write(replace(head, rescreens=(*others, after)), facts=facts))

    def _advance(self, rescreen: Rescreen, tab: Tab, pace: Pace, failures: int) -> tuple[Rescreen, Sequence[Fact]]:
        if pause := tab.pauses.get(rescreen.client):
            return replace(rescreen, running=False, stopped=refusal_for(pause).message), []
        if rescreen.basis != self._basis:  # the rule has changed, or a rollback has brought other templates back
            rescreen = replace(rescreen, basis=self._basis, since=0, sweep=None, pairs=0, compared=0, skipped=())
        if not (sweep := rescreen.sweep):
            sweep = Sweep(upto=self.history.head.batch, db_len=self.history.head.db_len)
            pairs = rescreen.compared + SweepPlan(self._index, rescreen, sweep).pairs()
            rescreen = replace(rescreen, sweep=sweep, pairs=pairs)
        name = rescreen.organisation
        screened = self._screened.pop(name, None)
        if not screened or screened.sweep != sweep:
            if not (piece := self._next_piece(SweepPlan(self._index, rescreen, sweep), pace, failures)):
                return _ended(rescreen, sweep), []
            block = self._blocks[name] = query_block(self.pipeline, piece.queries, self._blocks.get(name))
            flagged = screen_piece(self.pipeline, piece, block, rescreen.client, tab, pace)
            if isinstance(flagged, Refusal):
                return replace(rescreen, running=False, stopped=flagged.message), []
            screened = _Screened(sweep, piece, *flagged)
            return self._judge(rescreen, screened, tab, flagged.opened)
        return self._judge(rescreen, screened, tab)

    def _next_piece(self, plan: SweepPlan, pace: Pace, failures: int) -> Piece | None:
        """One that gives each lane of the screen one chunk."""
        match, eyes = self.pipeline.match, self.pipeline.register.gallery.eyes
        pairs, block = pace.chunk_pairs * pace.lanes // (len(match.orientations) * eyes), max(1, BLOCK >> failures)
        if eyes == 2:
            return plan.next_piece(block, pairs >> failures, most_entries=pairs)
        # Where the right eye would decide, a pair is flagged unscreened. So a query may be flagged against everybody.
        block = min(block, max(1, match.max_candidates // 2))
        return plan.next_piece(block, pairs >> failures, most_entries=match.max_candidates - block)

    def _judge(
        self, rescreen: Rescreen, screened: _Screened, tab: Tab, just_opened: Collection[tuple[int, ...]] = ()
    ) -> tuple[Rescreen, Sequence[Fact]]:
        index, batch = self._index, self.history.head.batch + 1
        now, screened.waiting = split_off_step(screened.waiting)
        judged = judge_pairs(self.pipeline, now, rescreen.client, tab, just_opened)
        screened.waiting = np.hstack([judged.withheld, screened.waiting])
        _charge_flags(tab, rescreen.client, judged, screened, index)
        _charge_changes(tab, rescreen.client, judged, index)
        withheld = _charge_matches(tab, rescreen, judged, index)
        granted = {pair: orientations for pair, orientations in judged.matches.items() if pair not in withheld}
        findings, crowded = findings_for(judged._replace(matches=granted), index, batch, self._time)
        if pause := tab.pauses.get(rescreen.client):  # the answers that went beyond the allowance are not given
            return replace(rescreen, running=False, stopped=refusal_for(pause).message), []
        screened.upheld.update(judged.matches)
        screened.skipped |= judged.damaged
        rescreen = replace(
            rescreen,
            found=rescreen.found + sum(not index.findings.between(*finding.people) for finding in findings),
            skipped=_first_few([*rescreen.skipped, *screened.skipped, *crowded, *withheld.values()]),
        )
        if screened.waiting.size:
            self._screened[rescreen.organisation] = screened
            return rescreen, findings
        piece = screened.piece
        retracted = list(retractions(piece, screened.upheld, screened.skipped, index, batch))
        compared, withdrawn = rescreen.compared + piece.pairs, rescreen.withdrawn + len(retracted)
        return replace(rescreen, sweep=piece.then, compared=compared, withdrawn=withdrawn), [*findings, *retracted]


def _charge_flags(tab: Tab, client: str, judged: Judged, screened: _Screened, index: Index) -> None:
    """The piece counts as the share of searches that its pairs amount to."""
    strays = [pair[1] for pair in judged.refuted if tuple(pair) in screened.opened]
    searches = screened.piece.pairs / max(1, len(index))
    tab.count_searches(client, 0 if screened.waiting.size else searches, len(strays))
    for serial_id in strays:
        tab.spend_strays(client, serial_id, 1, tab.clock(client))


def _charge_changes(tab: Tab, client: str, judged: Judged, index: Index) -> None:
    """An answer for each telling verdict beyond the first of a new match: a further orientation, or a match lost."""
    for query, telling in judged.telling.items():
        for other, bits in telling.items():
            if owed := bits - (not index.findings.between(query, other)):
                tab.spend_answer(client, other, owed)


def _charge_matches(tab: Tab, rescreen: Rescreen, judged: Judged, index: Index) -> dict[tuple[int, int], int]:
    """A new match is an answer about each of the two, for the organisation of the other, which may have crafted it.

    Returns the pairs that another organisation may not learn of, each with the person whom that protects.
    """
    withheld = {}
    for pair in judged.matches:
        for serial_id, other in () if index.findings.between(*pair) else (pair, pair[::-1]):
            learner = index.person(other)
            assert learner
            if learner.organisation == rescreen.organisation:
                tab.spend_answer(rescreen.client, serial_id)
            elif not tab.grant_finding(learner.organisation, serial_id):
                withheld[pair] = serial_id
    return withheld


def _ended(rescreen: Rescreen, sweep: Sweep) -> Rescreen:
    """After a sweep. One that has skipped somebody leaves its people new, so that the next rescreen tries again."""
    rescreen = replace(rescreen, sweep=None, pairs=rescreen.compared)
    if rescreen.skipped:
        return replace(rescreen, running=False, again="")
    client = rescreen.again or rescreen.client
    return replace(rescreen, since=sweep.upto, running=bool(rescreen.again), client=client, again="")


def _first_few(serial_ids: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(set(serial_ids))[:MAX_SKIPPED])
