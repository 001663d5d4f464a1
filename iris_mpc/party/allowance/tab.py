"""The clients' allowances during one batch. docs/security.md says what they bound, and why they are as they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from iris_mpc.gallery.index import Index
from iris_mpc.iris.settings import MatchSettings
from iris_mpc.match.allowances import CLOSED, Allowances
from iris_mpc.party.allowance.rates import DAY_S, LASTING_DAYS, ONE_EYE_SEARCHES_A_FLAG, Rates
from iris_mpc.party.history.write import Write
from iris_mpc.party.pauses import current_pauses
from iris_mpc.store.facts import Fact, Spending, serial_key
from iris_mpc.store.records import Head, Pause, PauseCause

SEARCHES_A_NEAR_MISS = 3  # refuted flags on one person that come faster than this are no stranger's
FLAGS_A_BATCH = 1 << 14  # that a screen may open for a client, beside those that its size explains
MOST_BREAKS = 200  # of one client. Each may show a party that cheats signs about records that are not stored.
UNJUDGED_LASTS = 0.5  # of a flag that no verdict has reached, so that one crash starts no long watch
MATCHES_AN_AUDIT = 4  # once a client has had `match.unaudited_answers` about a person
ONE_EYE_AUDITS_RARER = 64  # of flags
DROPS_A_GLIMPSE = 8  # a party cannot choose to have a query dropped after it has seen a sign, so it learns less


@dataclass
class _Totals:
    """A client's Balance, as it changes."""

    searches: float
    refuted: float
    breaks: float
    glimpses: float


class Tab:
    """The allowances as a batch finds them, and what it spends. Nothing is stored until `added_to` and the commit.

    All three parties make the same calls. A client's *clock* counts its searches: stray flags refill as it advances.
    """

    def __init__(self, head: Head, index: Index, match: MatchSettings, eyes: int, time: int) -> None:
        self._head, self._index, self._match, self._time = head, index, match, max(time, head.time)
        self._rates = Rates(match, eyes, len(index), head.db_len)
        self._totals: dict[str, _Totals] = {}
        self._changed: dict[tuple[str, int], Spending] = {}
        self._strained: set[str] = set()  # the clients whose clock matters, since they have stray flags
        self.pauses = current_pauses(head, self._time)

    def is_empty(self, client: str, serial_id: int) -> bool:
        """Whether the client may have no further answer about this person."""
        pause, spent = self.pauses.get(client), self._now(client, serial_id)
        if pause and (pause.serial_id == serial_id or spent.dodges > self._rates.most_dodges):
            return True
        return self._overdraft(spent) > 0

    def answers_left(self, client: str, serial_id: int) -> int:
        """How many more answers about this person the client may have. The last of them pauses it."""
        return math.floor(1 - self._overdraft(self._now(client, serial_id)))

    def audits_after(self, client: str, serial_id: int) -> tuple[float, int]:
        """How many more answers about this person go unaudited, and one in how many matches is audited after those."""
        spent = self._now(client, serial_id)
        return (-1, 1) if spent.dodges else (self._match.unaudited_answers - spent.lasting_answers, MATCHES_AN_AUDIT)

    def flags_an_audit(self, client: str, other: int) -> int:
        """One in how many of the client's flags is audited, on a serial id or, if that is negative, on a new record."""
        if self._rates.one_eye_flags(other):
            return ONE_EYE_AUDITS_RARER * self._match.flags_an_audit
        return 1 if other > 0 and self._now(client, other).dodges else self._match.flags_an_audit

    def allowances(self, searchers: Sequence[str]) -> Allowances:
        """Takes the client of each query, and numbers the clients in the order in which they first appear."""
        numbers = {client: number for number, client in enumerate(dict.fromkeys(searchers))}
        of_query = np.array([numbers[client] for client in searchers], np.int64)
        searches = np.bincount(of_query)
        usual = self._match.stray_flags + (searches // ONE_EYE_SEARCHES_A_FLAG) * self._rates.always_one_eye
        by_chance = (searches * self._rates.refuted_a_search).astype(np.int64)
        in_all = FLAGS_A_BATCH + 4 * self._match.max_candidates + by_chance
        exceptions = [
            (number, spent.serial_id, self._flags_left(spent, usual[number]))
            for client, number in numbers.items()
            for spent in self._with_strays(client)
            if self._index.stamp(spent.serial_id)
        ]
        return Allowances(of_query, usual, in_all, np.array(exceptions, np.int64).reshape(-1, 3).T)

    def spend_answer(self, client: str, serial_id: int, count: int = 1) -> None:
        """For a match, a failed verification, or a verdict that the request asked for."""
        if (overdraft := self._overdraft(self._add_answer(client, serial_id, count))) > 0:
            self._pause(client, "answers", overdraft / self._match.answers_a_day, serial_id)

    def grant_finding(self, organisation: str, serial_id: int) -> bool:
        """Spends an answer, if it has one, for an organisation that another's rescreen finds to match this person.

        None of its clients has asked, so it has an allowance of its own, under a name that no client can have.
        """
        account = f"/{organisation}"
        if granted := not self.is_empty(account, serial_id):
            self._add_answer(account, serial_id)
        return granted

    def spend_strays(
        self, client: str, serial_id: int, flags: int, refuted_at: float | None = None, *, own: bool = False
    ) -> None:
        """For flags that were opened and led to no match. `refuted_at` is the clock of a search that was refuted.

        Flags that no verdict has reached may be anybody's doing, so they only ever get the person watched. So do
        those on a person who is not the client's organisation's `own`, who may have been crafted to attract them.
        """
        most, spent = self._match.stray_flags, self._now(client, serial_id, refuted_at)
        spent = replace(spent, strays=spent.strays + flags, watched=spent.watched or spent.strays + flags >= most)
        if not self._rates.one_eye_flags(serial_id):
            spent = replace(spent, lasting=spent.lasting + flags * (UNJUDGED_LASTS if refuted_at is None else 1))
        if refuted_at is not None:
            run_from = spent.run_from if spent.run else refuted_at
            spent = replace(spent, run=spent.run + flags, run_from=run_from)
            is_dense = spent.run >= most and refuted_at - run_from < SEARCHES_A_NEAR_MISS * most
            if is_dense and own and not self._rates.one_eye_flags(serial_id):
                self._pause(client, "near_misses", 1 / self._match.answers_a_day, serial_id)
        self._changed[client, serial_id] = spent
        self._strained.add(client)

    def lose_flags(self, client: str, serial_id: int, flags: int) -> None:
        """For flags of a broken batch, which no audit can reach. One batch cannot use up the lasting allowance."""
        if not self._rates.one_eye_flags(serial_id):
            spent = self._now(client, serial_id)
            lost = spent.lost + min(flags, self._match.stray_flags)
            self._changed[client, serial_id] = replace(spent, lost=lost, lasting=max(spent.lasting, lost))

    def count_dodge(self, client: str, serial_id: int) -> None:
        """For a batch that was broken off while an audit may have been due. It ends the sampling: all are audited."""
        spent = self._now(client, serial_id)
        spent = self._changed[client, serial_id] = replace(spent, dodges=spent.dodges + 1)
        if spent.dodges > self._rates.most_dodges:
            self._pause(client, "dodged_audits", LASTING_DAYS, serial_id)

    def count_glimpses(self, client: str, glimpses: float) -> None:
        """For a batch that was broken off among the ORs of groups. Nobody can say which person those were about."""
        totals = self._of(client)
        totals.glimpses += glimpses
        if (over := totals.glimpses - self._rates.most_glimpses) > 0:
            self._pause(client, "broken_batches", (over + 1) * LASTING_DAYS / self._rates.most_glimpses)

    def count_drops(self, client: str, drops: int) -> None:
        """For queries with too many candidates, and stopped screens. Both leave flagged groups unopened."""
        if drops and not self._rates.always_one_eye:
            self.count_glimpses(client, drops / DROPS_A_GLIMPSE)

    def count_searches(self, client: str, searches: float, refuted: float) -> None:
        """Advances the client's clock, and holds the searches' refuted flags against those that chance explains."""
        totals = self._of(client)
        totals.searches += searches
        totals.refuted = max(0.0, totals.refuted + refuted - searches * self._rates.refuted_a_search)
        totals.breaks = max(0.0, totals.breaks - searches / self._match.searches_a_stray_flag)
        if totals.refuted > self._rates.most_refuted:
            self._pause(client, "refuted_flags", 1)

    def count_breaks(self, client: str, breaks: int) -> None:
        totals = self._of(client)
        totals.breaks += breaks
        if totals.breaks > MOST_BREAKS:
            self._pause(client, "broken_batches", 1 / self._match.answers_a_day)

    def clock(self, client: str) -> float:
        return self._of(client).searches

    def added_to(self, write: Write) -> Write:
        """A batch that has come close to nobody adds nothing."""
        batch = self._head.batch + 1
        latest = (replace(self._now(*key), batch=batch) for key in self._changed)
        facts: list[Fact] = [
            spent for spent in latest if spent.answers or spent.strays or spent.lasting or spent.dodges
        ]
        for client, totals in self._totals.items():
            before = self._index.spending.balance(client)
            owing = totals.refuted or totals.breaks or totals.glimpses
            if client in self._strained or owing or before.refuted or before.breaks:
                facts.append(replace(before, batch=batch, time=self._time, **vars(totals)))
        head = replace(write.head, pauses=tuple(self.pauses.values()))
        return with_fields(write, head=head, facts=[*write.facts, *facts])

    def _add_answer(self, client: str, serial_id: int, count: int = 1) -> Spending:
        spent = self._now(client, serial_id)
        lasting = min(spent.lasting_answers + count, 2 * self._match.unaudited_answers)
        spent = self._changed[client, serial_id] = replace(
            spent, answers=spent.answers + count, lasting_answers=lasting
        )
        return spent

    def _flags_left(self, spent: Spending, usual: int) -> int:
        lasting = math.floor(self._rates.most_lasting - spent.lasting)
        if spent.watched or lasting < 1:
            return CLOSED
        left = max(0, int(usual - spent.strays))
        return min(left, lasting) if spent.lasting else left

    def _of(self, client: str) -> _Totals:
        if client not in self._totals:
            stored = self._index.spending.balance(client)
            days = (self._time - stored.time) / DAY_S
            self._totals[client] = _Totals(
                stored.searches,
                max(0.0, stored.refuted - days * self._rates.most_refuted),
                max(0.0, stored.breaks - days * self._match.answers_a_day),
                max(0.0, stored.glimpses - days * self._rates.most_glimpses / LASTING_DAYS),
            )
        return self._totals[client]

    def _now(self, client: str, serial_id: int, clock: float | None = None) -> Spending:
        """With what has refilled by now, or by that reading of the client's clock."""
        spent = self._changed.get((client, serial_id)) or self._index.spending.spending(client, serial_id)
        clock = self.clock(client) if clock is None else clock
        if not spent:
            return Spending(serial_key(serial_id) + client.encode(), 0, searches=clock, time=self._time)
        return self._rates.refilled(spent, self._time, clock)

    def _with_strays(self, client: str) -> list[Spending]:
        """Those with fewer flags left than usual, by serial id. It includes what this batch has been charged so far."""
        stored = self._index.spending.with_strays(client)
        people = sorted({*stored, *(serial_id for name, serial_id in self._changed if name == client)})
        latest = [self._now(client, serial_id) for serial_id in people]
        spare = self._rates.most_lasting - self._match.stray_flags
        strained = [spent for spent in latest if spent.strays or spent.lasting > spare]
        self._index.spending.forget_strays(client, set(people).difference(spent.serial_id for spent in strained))
        if strained:
            self._strained.add(client)
        return strained

    def _overdraft(self, spent: Spending) -> float:
        """How far the next answer would go beyond the allowance. Refuted flags are answers too, until they refill."""
        return spent.answers + min(spent.run, spent.strays) + 1 - self._match.answers_a_person

    def _pause(self, client: str, cause: PauseCause, days: float, serial_id: int | None = None) -> None:
        until, before = self._time + math.ceil(days * DAY_S), self.pauses.get(client)
        if not before or before.until < until:
            self.pauses[client] = Pause(client, self._head.batch + 1, until, cause, serial_id)
