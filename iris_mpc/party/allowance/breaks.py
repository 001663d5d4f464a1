"""Batches that were broken off once opening began. A party that cheats can do that at will, and keep what it saw.

The honest parties remember what was opened, and the next batch that settles is charged with it.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.index import Index
from iris_mpc.match.allowances import GROUPS
from iris_mpc.net.collectives import all_gather
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.history.history import History
from iris_mpc.party.history.quorum import agreed

_MOST_FLAGS_COUNTED = 64  # about one person, for one break
_MOST_FLAGS_ON_A_RECORD, _BREAKS_A_FLAG = 24, 3

Encounter = tuple[str, int]  # a client, and a serial id or a negative number for one of the batch's own records


class _Break(Struct):
    """What one party knows of one client's part in a batch that did not settle."""

    attempt: int
    client: Annotated[str, Meta(max_length=64)]
    flags: dict[int, Annotated[int, Meta(ge=0)]]  # by serial id; negative for the batch's own records, or GROUPS


class _Verdicts(Struct):
    """The telling verdicts, or the dodged audit, that one party counts for a client and a person in such a batch."""

    attempt: int
    client: Annotated[str, Meta(max_length=64)]
    other: int
    bits: Annotated[int, Meta(ge=0)]


class Exposure(NamedTuple):
    """What a party would get away with if it broke the batch off now."""

    shown: Counter[Encounter]  # telling verdicts
    at_stake: set[Encounter]  # audits may be due


class Breaks:
    """It outlives epochs, in memory: whoever breaks a batch off cannot make the other two forget it."""

    def __init__(self) -> None:
        self._running: tuple[int, Sequence[str]] | None = None  # the name of an attempt, and the clients of its screen
        self._charged_in: int | None = None  # the batch that is being charged with `_unpaid`
        self._unpaid: list[_Break] = []
        self._judging: tuple[int, Exposure] | None = None  # with the name of its attempt
        self._unpaid_verdicts: list[_Verdicts] = []
        self._unpaid_dodges: list[_Verdicts] = []

    def screening(self, history: History, clients: Sequence[str]) -> None:
        """Is called before each screen, with its clients in the order of their numbers."""
        self._running = history.new_name(), clients

    def judging(self, history: History) -> Exposure:
        """Where a batch is to count its telling verdicts and its audits, before it opens them."""
        self._judging = history.new_name(), Exposure(Counter(), set())
        return self._judging[1]

    def charge(self, tab: Tab, history: History, index: Index) -> None:
        """Starts a batch. Flags on a stored person only get that person watched, whereas verdicts are answers."""
        self._forget_paid(history)
        self._charged_in = history.head.batch + 1
        for broken in self._unpaid:
            for serial_id, flags in broken.flags.items():
                if flags and index.person(serial_id):
                    tab.spend_strays(broken.client, serial_id, min(flags, _MOST_FLAGS_COUNTED))
                    tab.lose_flags(broken.client, serial_id, flags)
            if broken.flags.get(GROUPS):
                tab.count_glimpses(broken.client, 1)
            # A record that is not stored yet has no allowance, and meets the client again each time that it is sent.
            on_a_record = max((flags for other, flags in broken.flags.items() if GROUPS < other < 0), default=0)
            tab.count_breaks(broken.client, 1 + _BREAKS_A_FLAG * min(on_a_record, _MOST_FLAGS_ON_A_RECORD))
        on_records = Counter[tuple[int, str]]()
        for shown in self._unpaid_verdicts:
            if shown.other < 0:
                on_records[shown.attempt, shown.client] = max(on_records[shown.attempt, shown.client], shown.bits)
            elif index.person(shown.other):
                tab.spend_answer(shown.client, shown.other, shown.bits)
        for (_, client), bits in on_records.items():
            tab.count_breaks(client, _BREAKS_A_FLAG * min(bits, _MOST_FLAGS_ON_A_RECORD))
        for dodge in self._unpaid_dodges:
            if index.person(dodge.other):
                tab.count_dodge(dodge.client, dodge.other)

    def compare(self, history: History, gallery: Gallery) -> None:
        """At the start of an epoch. The highest count stands, since one honest party may be a step behind the other.

        A break counts if two parties name it. Nothing is opened until all three are in the screen, so that loses none.
        """
        self._forget_paid(history)
        if self._running:
            attempt, clients = self._running
            shown = gallery.last_shown()
            for number, client in enumerate(clients):
                self._unpaid.append(_Break(attempt, client, dict(shown[1:, shown[0] == number].T.tolist())))
        if self._judging:
            attempt, (bits, at_stake) = self._judging
            self._unpaid_dodges += [_Verdicts(attempt, *encounter, 1) for encounter in at_stake]
            self._unpaid_verdicts += [_Verdicts(attempt, *encounter, count) for encounter, count in (+bits).items()]
        self._running = self._judging = self._charged_in = None
        mine = self._unpaid, self._unpaid_verdicts, self._unpaid_dodges
        said = all_gather(history.link, mine, tuple[list[_Break], list[_Verdicts], list[_Verdicts]])
        parties, verdicts, dodges = zip(*said, strict=True)
        self._unpaid_verdicts, self._unpaid_dodges = _middle(verdicts), _middle(dodges)
        names = agreed([[(broken.attempt, broken.client) for broken in of_party] for of_party in parties])
        merged, possible = {name: Counter[int]() for name in names}, range(-MAX_BATCH_SIZE, history.head.db_len + 1)
        for broken in chain.from_iterable(parties):
            if (name := (broken.attempt, broken.client)) in merged:
                merged[name] |= Counter({s: flags for s, flags in broken.flags.items() if s in possible or s == GROUPS})
        self._unpaid = [_Break(attempt, client, dict(flags)) for (attempt, client), flags in merged.items()]

    def _forget_paid(self, history: History) -> None:
        if self._charged_in is not None and history.head.batch >= self._charged_in:
            self._running = self._judging = self._charged_in = None
            self._unpaid, self._unpaid_verdicts, self._unpaid_dodges = [], [], []


def _middle(parties: Sequence[Sequence[_Verdicts]]) -> list[_Verdicts]:
    """The middle of the three counts, which one party can neither raise above both others' nor lower beneath them.

    No verdict is opened before a confirmation that follows its count, so neither honest party's count is too low.
    """
    a, b, c = (Counter({(v.attempt, v.client, v.other): v.bits for v in party}) for party in parties)
    return [_Verdicts(*name, bits) for name, bits in sorted((a & b | a & c | b & c).items())]
