"""Draws some of a batch's opened matches and flags, and has them audited. One that was forged fails a check."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.errors import CheckFailedError
from iris_mpc.iris.settings import LEFT, MatchSettings
from iris_mpc.match.audit import Pairs, audit_flags, audit_matches
from iris_mpc.mpc import Session
from iris_mpc.mpc.opening import toss
from iris_mpc.mpc.shares import Bits, HostBits
from iris_mpc.party.allowance.breaks import Encounter
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.history.register import Register
from iris_mpc.party.history.shares import as_bits

AUDITS_A_SUBJECT = 3  # in a batch, so that thousands of honest matches stay cheap
_PAIRS_AT_ONCE = 4  # share their rounds, and take about 15 MB each

Pair = Sequence[int]  # other, row and orientation


class Opened(NamedTuple):
    """A bit that was opened as 1, and may be audited."""

    client: str
    pair: Pair
    either: bool  # it was computed under the either-eye rule
    odds: int  # one in so many is drawn
    subject: Hashable  # those that have the same are drawn at most AUDITS_A_SUBJECT times

    @property
    def encounter(self) -> Encounter:
        return self.client, self.pair[0]


class Auditor:
    """The audits of one batch. It is equal at the three parties."""

    def __init__(
        self,
        session: Session,
        match: MatchSettings,
        register: Register,
        at_stake: set[Encounter],
        records: tuple[HostBits, NDArray[np.uint8]] | None,
        advance: Callable[[], None],
    ) -> None:
        """`records` are the bits and the eyes of the batch's rows. Without them, a row is a stored serial id.

        `at_stake` has those whose audits a party would dodge by hanging up now. It outlives a failed batch.
        """
        self._session, self._match, self._register = session, match, register
        self._at_stake, self._records, self._advance = at_stake, records, advance
        self._audited, self._held = Counter[Hashable](), set[Encounter]()

    def expect(self, encounters: Iterable[Encounter]) -> None:
        """Is called before an opening that may lead to audits, and is followed by `matches` or `hold`."""
        self._at_stake.update(encounters)

    def hold(self, encounters: Iterable[Encounter]) -> None:
        """Makes these the only ones at stake, and keeps them so through all audits, until the next call."""
        self._held = set(encounters)
        self._stake(())

    def matches(self, opened: Sequence[Opened]) -> None:
        """Takes no round if there are none, and one if none is drawn. Raises CheckFailedError."""
        for pairs in self._draw(opened):
            if not audit_matches(self._session, pairs, self._match).all():
                raise CheckFailedError("an audit has refuted a match: some party has forged a verdict")

    def flags(self, tab: Tab, flags: Iterable[tuple[str, Pair, bool]], either_after: int | None) -> None:
        """As `matches`, for flags that led to no match. Each has its client, and whether a verdict has refuted it.

        The screen took one eye as enough for the records, and for serial ids above `either_after`, if that is given.
        """
        opened = []
        for client, pair, refuted in flags:
            either = either_after is not None and not 0 < pair[0] <= either_after
            odds = tab.flags_an_audit(client, pair[0])
            subject = (client, pair[0]) if odds == 1 else pair[1] if refuted else client
            opened.append(Opened(client, pair, either, odds, ("flag", subject)))
        for pairs in self._draw(opened):
            if self._register.gallery.eyes == 1:  # where the right eye could decide, the pair was listed unscreened
                pairs = pairs._replace(entry_eyes=pairs.entry_eyes & np.uint8(LEFT))
                pairs = pairs.only(pairs.compared[0] & ~pairs.either)
            if len(pairs.either) and not audit_flags(self._session, pairs, self._match).all():
                raise CheckFailedError("an audit has refuted a flag: some party has computed falsely in the screen")

    def _draw(self, opened: Sequence[Opened]) -> Iterable[Pairs]:
        """The coin comes after the bits, so no party could tell which it was safe to forge."""
        opened, drawn = [bit for bit in opened if self._audited[bit.subject] < AUDITS_A_SUBJECT], []
        self._stake(opened)
        if opened:
            lots = np.frombuffer(hashlib.shake_256(toss(self._session)).digest(8 * len(opened)), np.uint64).tolist()
            for lot, bit in sorted(zip(lots, opened, strict=True), key=lambda entry: entry[0]):
                if lot % bit.odds == 0 and self._audited[bit.subject] < AUDITS_A_SUBJECT:
                    self._audited[bit.subject] += 1
                    drawn.append(bit)
        while self._stake(drawn):
            if pairs := self._with_shares(drawn[:_PAIRS_AT_ONCE]):
                yield pairs
            del drawn[:_PAIRS_AT_ONCE]
            self._advance()

    def _stake(self, opened: Sequence[Opened]) -> bool:
        self._at_stake.clear()
        self._at_stake.update(self._held, (bit.encounter for bit in opened))
        return bool(opened)

    def _with_shares(self, drawn: Sequence[Opened]) -> Pairs | None:
        """Without those whose shares are damaged beyond repair. A record is named as a pair names its `other`."""
        register = self._register
        names = [(-1 - row if self._records else row, other) for other, row, _ in (bit.pair for bit in drawn)]
        wanted, people = sorted({name for both in names for name in both}), dict[int, tuple[HostBits, int]]()
        if stored := [name for name in wanted if name > 0]:
            for entry in register.shares.current(stored):
                people[entry.serial_id] = as_bits([entry], register.gallery.width).take(0), entry.eyes
        if self._records:
            bits, eyes = self._records
            people |= {name: (bits.take(-1 - name), eyes[-1 - name]) for name in wanted if name < 0}
        if not (intact := [i for i, both in enumerate(names) if people.keys() >= set(both)]):
            return None

        def side(number: int) -> tuple[HostBits, NDArray[np.uint8]]:
            bits, eyes = zip(*(people[names[i][number]] for i in intact), strict=True)
            return Bits(*map(np.stack, zip(*bits, strict=True))), np.array(eyes, np.uint8)

        orientation, either = np.array([(drawn[i].pair[2], drawn[i].either) for i in intact], np.int64).T
        return Pairs(*side(0), *side(1), orientation, either.astype(bool))
