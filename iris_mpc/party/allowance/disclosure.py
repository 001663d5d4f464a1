"""Opens a batch's verdicts in steps, so that a party that forges them sees no more than its client's answers allow.

A bit is *telling* if it is not the usual one: a match, or a failure to match where one was expected, as of the
target of a verification. Each such bit costs an answer. Once there have been more than a few, the matches are audited,
expected or not: a party cannot make the bits say anything of a person whom it does not match without forging a match.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.iris.orientation import Orientation
from iris_mpc.match.verdict import Verdicts
from iris_mpc.party.allowance.auditor import Auditor, Opened, Pair
from iris_mpc.party.allowance.breaks import Encounter
from iris_mpc.party.allowance.tab import MATCHES_AN_AUDIT, Tab

# A step that is broken off counts in full. So it opens 32 bits about a person, or an eighth of the answers if more.
_STEP_BITS, _STEPS_AN_ALLOWANCE = 32, 8
_UNAUDITED_A_ROW = 32  # matches, with whomever. Forged ones would be signs of the row's own template.

Waiting = dict[Encounter, deque[tuple[int, list[int]]]]  # rows in their order, each with the positions of its pairs


class Asker(NamedTuple):
    """What a row is: a request of a batch, or a query of a rescreen."""

    client: str
    target: int = 0  # the person whom it verifies or replaces
    failures_left: int | None = None  # until its client is locked out of the target, if it verifies

    def verifies(self, other: int) -> bool:
        return self.failures_left is not None and other == self.target


class Disclosure:
    """The account of one batch's verdicts. It is equal at the three parties."""

    def __init__(
        self,
        tab: Tab,
        shown: Counter[Encounter],
        auditor: Auditor,
        askers: Mapping[int, Asker],
        is_known: Callable[[Pair], bool] = lambda _: False,
    ) -> None:
        """`shown` counts the telling bits. It is the caller's, and so outlives a failed batch. `askers` is by row."""
        self._tab, self.auditor, self._askers, self._is_known = tab, auditor, askers, is_known
        self._shown, self._failed = shown, Counter[Encounter]()
        self._room: dict[Encounter, int] = {}  # the answers that were left before the batch's turns
        self._audits: dict[Encounter, tuple[float, int]] = {}  # as `Tab.audits_after` said then
        self._matches_of_row = Counter[int]()
        self.unpaid = defaultdict[int, Counter[int]](Counter)  # by row and other: telling bits that await their charge
        self.withheld = defaultdict[int, set[int]](set)  # by row: the others against whom its verdicts stay closed

    def open(self, verdicts: Verdicts, pairs: Sequence[Pair], rules: Sequence[bool | None]) -> NDArray[np.bool_]:
        """Opens the pairs whose rule is known, as far as their clients' allowances go.

        Returns which pairs were found to match. One step does for a few pairs on each person. Of many, it first opens
        whether any is telling, which is nearly always all that is needed.
        """
        waiting, either = self._in_order(pairs, rules), np.array(rules, bool)
        matched = np.array([rule is not None and self._usual(p) for p, rule in zip(pairs, rules, strict=True)], bool)
        self._withhold(waiting)
        positions = {encounter: [i for _, own in rows for i in own] for encounter, rows in waiting.items()}
        all_usual = list[int]()
        if many := {encounter: own for encounter, own in positions.items() if len(own) > self._step_bits(encounter)}:
            self._shown.update(many.keys())
            self.auditor.expect(filter(self._is_audited, many))
            any_tells = verdicts.open_any_unusual(list(many.values()), either, usual=matched)
            self._shown.subtract(many.keys())  # an OR that is 1 is followed by steps, until one of them is charged
            self.auditor.hold(compress(many, any_tells))
            for encounter in (encounter for encounter, tells in zip(many, any_tells, strict=True) if not tells):
                del waiting[encounter]
                all_usual += [i for i in many[encounter] if matched[i]]
        while waiting:
            step = [i for encounter, rows in waiting.items() for i in self._next_step(encounter, rows)]
            matched[step] = self.open_at_once(verdicts, step, [pairs[i] for i in step], either[step])
            self._withhold(waiting)
        self.auditor.hold(())
        if all_usual:
            self._audit([pairs[i] for i in all_usual], either[all_usual])
        matched &= np.array([other not in self.withheld.get(row, ()) for other, row, _ in pairs], bool)
        return matched

    def open_at_once(
        self, verdicts: Verdicts, which: Sequence[int], pairs: Sequence[Pair], either: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Counts each bit as telling until it is open, since a party that cheats can take it and then hang up."""
        encounters = [self._meeting(row, other) for other, row, _ in pairs]
        self._shown.update(encounters)
        self.auditor.expect(filter(self._is_audited, encounters))
        matched = verdicts.open(np.array(which, np.int64), either)
        for pair, encounter, matches in zip(pairs, encounters, matched.tolist(), strict=True):
            if matches == self._usual(pair):
                self._shown[encounter] -= 1
            else:
                self.unpaid[pair[1]][pair[0]] += 1
                self._failed[encounter] += not matches
        self._audit([pairs[i] for i in np.flatnonzero(matched).tolist()], either[matched])
        return matched

    def is_used_up(self, row: int, other: int) -> bool:
        """Whether the row's client has been shown as many telling bits about the other as it had answers left."""
        encounter = self._meeting(row, other)
        return self._shown[encounter] >= self._room[encounter]

    def _audit(self, matches: Sequence[Pair], either: NDArray[np.bool_]) -> None:
        self._matches_of_row.update(pair[1] for pair in matches)
        opened = []
        for pair, rule in zip(matches, either.tolist(), strict=True):
            encounter = self._meeting(pair[1], pair[0])
            if self._is_audited(encounter):
                opened.append(Opened(encounter[0], pair, rule, self._audits[encounter][1], encounter))
            elif self._matches_of_row[pair[1]] > _UNAUDITED_A_ROW:
                opened.append(Opened(encounter[0], pair, rule, MATCHES_AN_AUDIT, pair[1]))
        self.auditor.matches(opened)

    def _is_audited(self, encounter: Encounter) -> bool:
        return self._shown[encounter] > self._audits[encounter][0]

    def _in_order(self, pairs: Sequence[Pair], rules: Sequence[bool | None]) -> Waiting:
        by_row = defaultdict[Encounter, defaultdict[int, list[int]]](lambda: defaultdict(list))
        for position, (other, row, _) in enumerate(pairs):
            if (encounter := self._meeting(row, other)) not in self._room:
                person = other if other > 0 else self._askers[-1 - other].target
                # A client that is not paused may always come close once more, which then pauses it.
                self._room[encounter] = max(1, self._tab.answers_left(encounter[0], person))
                self._audits[encounter] = self._tab.audits_after(encounter[0], person)
            if rules[position] is not None:
                by_row[encounter][row].append(position)
        return {encounter: deque(sorted(rows.items())) for encounter, rows in by_row.items()}

    def _withhold(self, waiting: Waiting) -> None:
        """Takes out the rows that may open nothing more about a person, and the encounters that have no row left."""
        for encounter, rows in list(waiting.items()):
            closed = {row for row, _ in rows if self._bits_left(encounter, row) <= 0}
            for row in closed:
                self.withheld[row].add(encounter[1])
            if len(closed) == len(rows):
                del waiting[encounter]
            elif closed:
                waiting[encounter] = deque(entry for entry in rows if entry[0] not in closed)

    def _next_step(self, encounter: Encounter, rows: deque[tuple[int, list[int]]]) -> list[int]:
        """Takes whole rows, each of which would be within its limits even if all the bits before it were telling."""
        step, most = list[int](), self._step_bits(encounter)
        while rows and len(step) < min(most, self._bits_left(encounter, rows[0][0])):
            step += rows.popleft()[1]
        return step

    def _bits_left(self, encounter: Encounter, row: int) -> int:
        asker, left = self._askers[row], self._room[encounter] - self._shown[encounter]
        if asker.verifies(encounter[1]):
            return min(left, (asker.failures_left or 0) - self._failed[encounter])
        return left

    def _step_bits(self, encounter: Encounter) -> int:
        return max(_STEP_BITS, self._room[encounter] // _STEPS_AN_ALLOWANCE)

    def _meeting(self, row: int, other: int) -> Encounter:
        return self._askers[row].client, other

    def _usual(self, pair: Pair) -> bool:
        """Whether the pair is expected to match."""
        other, row, orientation = pair
        return (self._askers[row].verifies(other) and orientation == Orientation.PLAIN) or self._is_known(pair)
