"""Opens a screen's flags from the top down, so that a party that makes them dense is stopped before it has seen many.

For each client, it opens which groups of people are flagged by any of its queries, then which people in those groups,
and only then which queries flag each of those. docs/protocol.md says what that bounds.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import TILE, Indices
from iris_mpc.match.allowances import CLOSED, Account
from iris_mpc.match.probe_walk import ProbeWalk, falsely_flagged
from iris_mpc.match.scope import Scope, low_bits
from iris_mpc.mpc import Session, and_gate, open_any
from iris_mpc.mpc.shares import WORD, Bits, DeviceBits, HostBits, pack, unpack

_FAN, _LONE_FAN = 32, 128  # the most parts of a group. A lone query has wider groups, which take fewer rounds.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 256, 4096  # flagged people who are followed up in one pass
_WORDS_AT_ONCE = 1 << 15  # of flags, which are gathered bit by bit
_MOST_FRESH_STARTS = 32  # of one client. Each gives a party that cheats one more bit about everybody not yet reached.


class Descent:
    """The opening of the flags of every probe against some tiles. It is used once.

    A *place* is a person's position among those tiles.
    """

    def __init__(
        self, session: Session, scope: Scope, account: Account, clear: DeviceBits, tiles: Indices, room: Indices
    ) -> None:
        """`clear` is NOT the flag, [probes, tiles]. A query is dropped once more than its `room` people are flagged."""
        self._session, self._scope, self._account, self._clear, self._tiles = session, scope, account, clear, tiles
        self.room = room.copy()
        self._client = account.allowances.client[scope.query]  # by probe
        self._lone = len(room) == 1
        self._found = [np.zeros((2, 0), np.int64)]

    def run(self) -> Indices:
        """The flags that were opened, [2, n]: a probe and a place. Raises CheckFailedError."""
        clients, end = np.flatnonzero(self._searching()), TILE * len(self._tiles)
        if not len(clients):
            return self._found[0]
        wanted = self._not_closed(clients)
        people, reached, fresh_starts = self._by_person(clients), np.zeros_like(clients), np.zeros_like(clients)
        while len(pending := np.flatnonzero((reached < end) & self._searching()[clients])):
            ahead = wanted[pending, :, None]
            if reached.any():
                ahead &= ~low_bits(reached[pending, None] - np.arange(0, end, TILE))[..., None]
            alive = self.room >= 0
            reached[pending] = self._pass(clients[pending], people.take(pending).map(ahead.__and__))
            self._account.leave_groups()
            # A dropped query may flag everybody, so its client's other queries start afresh without it.
            lost = self._having(self._account.allowances.client[alive & (self.room < 0)])[clients] & (reached < end)
            fresh_starts += lost
            self._account.stopped[clients[fresh_starts > _MOST_FRESH_STARTS]] = True
            if (again := lost & self._searching()[clients]).any():
                people.own[again], people.prev[again] = self._by_person(clients[again])
        return np.concatenate(self._found, 1)

    def _not_closed(self, clients: Indices) -> NDArray[np.uint32]:
        """[clients, tiles]: the people whose flags may be opened for each of these rising clients."""
        wanted, exceptions = (
            np.full((len(clients), len(self._tiles)), ~np.uint32(0)),
            self._account.allowances.exceptions,
        )
        if (closed := exceptions[2] == CLOSED).any():
            client, (tile, bit) = exceptions[0, closed], np.divmod(self._scope.positions(exceptions[1, closed]), TILE)
            here, order = np.isin(client, clients) & np.isin(tile, self._tiles), np.argsort(self._tiles)
            words = (
                np.searchsorted(clients, client[here]),
                order[np.searchsorted(self._tiles, tile[here], sorter=order)],
            )
            np.bitwise_and.at(wanted, words, ~(1 << bit[here]).astype(np.uint32))
        return wanted

    def _live(self) -> NDArray[np.bool_]:
        """By probe: neither its query is dropped nor its client stopped."""
        live: NDArray[np.bool_] = (self.room[self._scope.query] >= 0) & ~self._account.stopped[self._client]
        return live

    def _searching(self) -> NDArray[np.bool_]:
        """By client: it has a live probe."""
        return self._having(self._client[self._live()])

    def _having(self, clients: Indices) -> NDArray[np.bool_]:
        """By client: it is among these."""
        return np.bincount(clients, minlength=len(self._account.stopped)) > 0

    def _by_person(self, clients: Indices) -> HostBits:
        """[clients, tiles, 1]: some live probe of the client flags the person. log2 of its probes rounds.

        A lone query's few probes stay apart, along the last axis, which takes no round.
        """
        session, clear = self._session, self._clear
        if self._lone:
            return ~clear.map(lambda words: session.backend.to_host(words).T[None])
        rows, owner = self._probes_of(clients)
        rounds = []  # the pairs of rows that each joins, [2, n]
        while len(rows) > len(clients):
            rank = np.arange(len(rows)) - np.searchsorted(owner, owner)
            first = np.flatnonzero(rank % 2 == 0)
            second = np.minimum(first + 1, np.searchsorted(owner, owner[first], "right") - 1)  # or the odd row itself
            rounds.append(rows[np.stack([first, second])])
            rows, owner = np.arange(len(first)), owner[first]
        if rounds:
            ahead = session.backend.to_device(np.concatenate(rounds, None))  # in one copy, as each costs a GPU's host
            for number, joined in enumerate(rounds):
                pairs, ahead = clear.take(ahead[: joined.size].reshape(joined.shape)), ahead[joined.size :]
                clear = and_gate(session, pairs.take(0), pairs.take(1), backwards=number > 0)
        return ~clear.map(lambda words: session.backend.to_host(words)[rows, :, None])

    def _probes_of(self, clients: Indices) -> tuple[Indices, Indices]:
        """The live probes of these clients, sorted by client, and the client of each."""
        probes = np.flatnonzero(self._live() & self._having(clients)[self._client])
        probes = probes[np.argsort(self._client[probes], kind="stable")]
        return probes, self._client[probes]

    def _pass(self, clients: Indices, people: HostBits) -> Indices:
        """Follows up each client's first flagged people. Returns the place up to which each client is then done."""
        session, (count, tiles, depth) = self._session, people.own.shape
        coin = session.confirm(*self._scope.public, *self._account.allowances, self.room, self._tiles)
        self._account.enter_groups(clients)
        done = np.full(count, TILE * tiles)
        most = max(1, int(np.clip(self.room.max() + 1, _FEWEST_AT_ONCE, _MOST_AT_ONCE)) // count)

        def followed(who: Indices, places: Indices) -> NDArray[np.bool_]:
            """Counts flagged groups, which start at these rising places, and chooses those to look into."""
            ones = self._account.count_groups(clients[who])
            if self._lone and ones.sum() > self.room[0]:
                self.room[0] = -1
            chosen = self._searching()[clients[who]]
            if not self._lone:
                chosen &= np.arange(len(who)) - np.searchsorted(who, who) < most
            np.minimum.at(done, who[~chosen], places[~chosen])
            return chosen

        spans = _spans(tiles, _LONE_FAN if self._lone else _FAN, count)
        padded = people.map(lambda words: _padded(words, spans[0]))
        who, start = np.arange(count), np.zeros(count, np.int64)
        for level, (wide, span) in enumerate(pairwise(spans)):
            parts = start[:, None] + np.arange(0, wide, span)
            parent, start = np.nonzero(parts < tiles)[0], parts[parts < tiles]
            groups = Bits(*(words.reshape(count, -1, span * depth) for words in padded))
            flagged = open_any(session, groups.take((who[parent], start // span)), coin)
            if level:
                _require_each(parent[flagged], len(who))
            who, start = who[parent[flagged]], start[flagged]
            chosen = followed(who, TILE * start)
            if not len(who := who[chosen]):
                return done
            start = start[chosen]

        if self._lone:
            self._open_tiles(int(clients[0]), people.take((0, start)), start)
            return done
        parent, bit = np.nonzero(unpack(np, session.reveal(people.take((who, start)))))
        _require_each(parent, len(who))
        who, places = who[parent], TILE * start[parent] + bit
        chosen = followed(who, places)
        self._open_people(clients[who[chosen]], places[chosen], coin)
        return done

    def _open_tiles(self, client: int, flags: HostBits, tiles: Indices) -> None:
        """Opens a lone query's flags in these tiles, [tiles, probes]. One round."""
        places = (TILE * tiles[:, None] + np.arange(TILE)).ravel()
        clients, slots = np.full(len(places), client), self._slots(places)
        self._account.charge(clients, slots, np.full(len(places), flags.own.shape[1]))
        opened = unpack(np, self._session.reveal(flags).T)
        self._account.settle(opened.sum(0, np.int64), self._account.of_people(clients, slots))
        probe, person = np.nonzero(opened)
        _require_each(person // TILE, len(tiles))
        self._note(probe, places[person])

    def _open_people(self, client: Indices, places: Indices, coin: bytes) -> None:
        """Opens which of a client's probes flag each of these people."""
        if not len(places):
            return
        probes, owner = self._probes_of(client)
        first, end = np.searchsorted(owner, client), np.searchsorted(owner, client, "right")  # in `probes`
        starts = first[:, None] + np.arange(0, (end - first).max(), WORD)
        clear = self._words_at(probes, np.minimum(starts, len(probes)).ravel(), places.repeat(starts.shape[1]))
        flags = (~clear).map(lambda words: words.reshape(starts.shape) & low_bits(end[:, None] - starts))
        walk = ProbeWalk(self._session, self._account, client, self._slots(places), flags, end - first)
        person, probe = walk.run(coin)
        self._note(probes[first[person] + probe], places[person])

    def _words_at(self, probes: Indices, first: Indices, places: Indices) -> HostBits:
        """NOT the flags at each place, as a word of the `probes` from `first` on. Local."""
        backend, xp, to_device = self._session.backend, self._session.xp, self._session.backend.to_device
        row_starts, bits = to_device(np.pad(probes, (0, WORD)) * len(self._tiles)), to_device(np.arange(WORD))

        def words_from(at: int) -> HostBits:
            # One row more, since CuPy would compile other kernels for a single one.
            start, place = (np.append(x[at : at + _WORDS_AT_ONCE], 0)[:, None] for x in (first, places))
            index = row_starts[to_device(start) + bits] + to_device(place // TILE)
            shifts = to_device((place % TILE).astype(np.uint32))
            return self._clear.map(lambda words: backend.to_host(pack(xp, words.reshape(-1)[index] >> shifts & 1))[:-1])

        parts = map(words_from, range(0, len(first), _WORDS_AT_ONCE))
        return Bits(*map(np.concatenate, zip(*parts, strict=True)))

    def _note(self, probe: Indices, places: Indices) -> None:
        self._found.append(np.stack([probe, places]))
        pairs = np.unique(places * len(self.room) + self._scope.query[probe])  # once, in however many orientations
        self.room -= np.bincount(pairs % len(self.room), minlength=len(self.room))

    def _slots(self, places: Indices) -> Indices:
        return self._scope.slots(TILE * self._tiles[places // TILE] + places % TILE)


def _padded(words: NDArray[np.uint32], tiles: int) -> NDArray[np.uint32]:
    """[clients, tiles, depth], contiguous and filled up with zeros. NumPy would copy along the short last axis."""
    padded = np.zeros((len(words), tiles, words.shape[2]), np.uint32)
    for layer in range(words.shape[2]):
        padded[:, : words.shape[1], layer] = words[:, :, layer]
    return padded


def _spans(tiles: int, fan: int, clients: int) -> list[int]:
    """The tiles in the whole, which is not opened, and in a group of each level, down to one. Each divides the last."""
    top = max(1, fan // clients)  # as many as may be, so that dense flags show at the first level
    widest, levels = -(-tiles // top), 0
    while fan**levels < widest:
        levels += 1
    parts = next(parts for parts in range(1, fan + 1) if parts**levels >= widest)
    spans = [parts**level for level in range(levels, -1, -1)]
    return [spans[0] * math.ceil(tiles / spans[0]), *spans]


def _require_each(parents: Indices, count: int) -> None:
    if len(np.unique(parents)) < count:
        raise falsely_flagged()
