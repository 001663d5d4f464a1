"""One pass over the table, by one operator's command, in step with the other two."""

import heapq
import itertools
from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from iris_mpc.errors import IrisMpcError
from iris_mpc.upstream.galois import CODE_BYTES
from iris_mpc.upstream.migration import plan as planning
from iris_mpc.upstream.migration.calls import Migration, Page, RowAnswer, Standing
from iris_mpc.upstream.migration.changes import changed_rows
from iris_mpc.upstream.migration.journal import CopyJournal
from iris_mpc.upstream.migration.own_party import OwnParty
from iris_mpc.upstream.migration.pages import Pages, Part
from iris_mpc.upstream.migration.plan import Offer, PagePlan
from iris_mpc.upstream.migration.source import Source

_TORN_IN_A_WRONG_TABLE = 0.75  # not all, since a mix-up can go unseen in a row without masked bits
_WRONG_TABLE = "Check that each party reads its own table of the same deployment"


@dataclass
class State:
    """How far a run has come, and at its end the report."""

    total: int
    wanted: int = 0  # the rows that this pass found new or changed in this party's table
    taken: int = 0  # by this pass, also for a peer's sake
    torn: int = 0  # left for a later pass
    waiting: str | None = None
    warning: str | None = None  # why this pass will not end the migration
    ended: bool = False
    # These count all passes:
    copied: int = 0
    deleted: int = 0
    notes: list[tuple[int, str]] = field(default_factory=list)  # the rows that fail our checks


class Pass:
    """Offers the changed rows, submits each plan that the three offers give, and enters the answers in the journal."""

    def __init__(
        self,
        party: OwnParty,
        source: Source,
        journal: CopyJournal,
        pages: Pages,
        state: State,
        migration: Migration,
        discard: Collection[int],
        *,
        ahead: bool,
    ) -> None:
        self._party, self._source, self._journal, self._pages, self._state = party, source, journal, pages, state
        self._organisation, self._ahead, self._checked = migration.organisation, ahead, False
        missing = set(range(source.total + 1, migration.rows + 1))  # upstream has removed them since they were copied
        if missing <= set(discard):
            state.total = max(source.total, migration.rows)
        elif not ahead:
            state.warning = (
                f"the table has {source.total:,} rows, and {migration.rows:,} have been copied. "
                "If upstream has dropped the others for good, all three can name each with --discard"
            )
        if not ahead:
            state.warning = self._undrained() or state.warning
        merged = heapq.merge(changed_rows(source, journal, source.total), sorted(discard))
        rows = array("q", (row for row, _ in itertools.groupby(merged)))
        state.wanted, self._later = len(rows), iter(rows)
        self._next: list[int] = []  # the first two pages of the rows left
        self._erased: set[int] = set()
        self._plan: PagePlan | None = None  # the one that the party is running
        self._parts: dict[int, Part] = {}  # of that plan's rows

    def steps(self, standing: Standing) -> Iterator[State]:
        """It never pauses: the party holds its reply back until there is news."""
        state, party = self._state, self._party
        timeline, turn, offer = standing.timeline, _turn(standing), self._offer(_turn(standing))
        party.note_progress()
        while True:
            yield state
            if not (latest := party.exchange(offer)):
                state.waiting = party.trouble
                party.require_progress(state.waiting)
                continue
            if latest.timeline != timeline or _turn(latest) < turn:
                raise IrisMpcError("the cluster has gone back to an earlier state: run the command again")
            if _turn(latest) > turn:
                party.note_progress()
            turn = _turn(latest)
            if self._take_answers(latest, moved_on=turn > offer.turn):
                return
            offers = latest.offers | {party.number: offer}
            absent = [number for number in range(3) if number not in offers]
            state.waiting = None if latest.busy and turn > offer.turn else _waiting_for(absent)
            party.require_progress(state.waiting)
            if not self._plan and offer != (fresh := self._offer(turn)):
                offer = fresh
            elif not absent and all(other.turn == turn for other in offers.values()):
                self._follow(planning.agree([offers[number] for number in range(3)]))
                offer = offer if self._plan else self._offer(turn)

    def _offer(self, turn: int) -> Offer:
        self._next += itertools.islice(self._later, max(0, 2 * planning.PAGE_ROWS - len(self._next)))
        rows = self._next[: planning.PAGE_ROWS]
        return Offer(
            turn=turn,
            organisation=self._organisation,
            total=self._state.total,
            rows=rows,
            erased=[row for row in rows if row in self._erased],
            ahead=self._ahead,
            obstacle=self._state.warning,
            checked=self._checked,
        )

    def _follow(self, plan: PagePlan | None) -> None:
        if plan is None:
            self._plan = None
            if not self._checked:
                self._state.warning, self._checked = self._undrained() or self._still_changing(), True
                self._party.note_progress()
        elif plan != self._plan:
            end = max(plan.rows, default=0)
            likely_next = [row for row in self._next if row > end][: planning.PAGE_ROWS] if plan.rows else []
            if list(self._parts) != plan.rows:
                self._parts = self._pages.read(plan.rows, likely_next)
            page = Page(plan, b"".join(part.bits for part in self._parts.values()))
            self._plan = plan if self._party.submit(page) else None
            self._checked = self._checked and not plan.rows

    def _take_answers(self, standing: Standing, *, moved_on: bool) -> bool:
        """Once the plan has left the party's queue, whether it ran or not. Returns whether the pass is over."""
        state, plan = self._state, self._plan
        if standing.migration and standing.migration.ended:
            state.ended = True
            return True
        if not plan or (standing.plan == plan.name and standing.busy):
            return False
        answers, self._plan = standing.answers if standing.plan == plan.name else [], None
        if plan.rows:
            self._enter(answers, standing)
        if refused := next((answer for answer in answers if answer.fate == "refused"), None):
            raise IrisMpcError(self._explain(refused))
        if plan.rows or plan.last or not (answers or moved_on):
            return False
        if self._ahead and not plan.failed:
            return True
        raise IrisMpcError(plan.problem)

    def _enter(self, answers: list[RowAnswer], standing: Standing) -> None:
        copied = [(answer, self._parts[answer.row].mark) for answer in answers if answer.fate in ("stored", "deleted")]
        torn = [answer.row for answer in answers if answer.fate == "torn"]
        if 1 in self._parts and len(torn) >= _TORN_IN_A_WRONG_TABLE * len(self._parts) and not len(self._journal):
            rows = f"{len(torn):,} of the first {len(self._parts):,} rows"
            raise IrisMpcError(f"in {rows}, the three shares do not belong together. {_WRONG_TABLE}")
        if copied:
            self._journal.enter(copied, standing.timeline, _turn(standing))
        self._state.taken += len(copied)
        self._state.torn += len(torn)
        self._erased |= {answer.row for answer in answers if answer.fate == "erased"}
        done = {answer.row for answer, _ in copied}.union(torn)
        self._next = sorted((set(self._next) | self._erased) - done)
        self._erased -= done

    def _explain(self, refused: RowAnswer) -> str:
        row, give_up = refused.row, f"all three can give it up with --discard {refused.row}"
        if not row:
            return str(refused.text)
        if self._parts[row].damaged:
            return f"row {row}: left_code or right_code is not a share of {CODE_BYTES:,} bytes. Repair it, or {give_up}"
        if refused.code == "unrelated_shares":
            return (
                f"row {row}: {refused.text}. {_WRONG_TABLE}. If upstream was stopped in mid-batch, start it, "
                f"let it repair the row, and stop it again. Only if the row is beyond repair, {give_up}"
            )
        return f"row {row}: {refused.text}"

    def _undrained(self) -> str | None:
        if not (held := self._source.unanswered()):
            return None
        counts = " and ".join(f"{count:,} in {name}" for name, count in held.items())
        return (
            f"upstream holds requests that it has not answered: {counts}. To drain them, pause its producers, "
            "run its three servers until no row of ingested_requests has a null persisted_at and none of "
            "modifications is IN_PROGRESS, stop the servers, and run this command again"
        )

    def _still_changing(self) -> str | None:
        if self._source.is_untouched() and not self._state.torn:
            return None
        advice = "while the last pass ran. Stop upstream's servers, and run this command again"
        if (total := self._source.count()) != self._source.total:
            return f"the table went from {self._source.total:,} to {total:,} rows {advice}"
        row = next(changed_rows(self._source, self._journal, total), None)
        return f"row {row} changed {advice}" if row else None


def _turn(standing: Standing) -> int:
    return standing.migration.turn if standing.migration else 0


def _waiting_for(parties: list[int]) -> str | None:
    names = " and ".join(f"party {party}" for party in parties)
    return f"`iris-mpc migrate` is not running at {names}, or is still reading the table" if names else None
