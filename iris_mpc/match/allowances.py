"""How many flags the screen may open for each client, and the account of those that it has opened."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import Indices

UNLIMITED = 1 << 40
CLOSED = -1  # in place of an allowance for a stored person: no flag on that person is opened
GROUPS = -(1 << 30)  # in place of a slot that was shown: ORs of groups were being opened, and no flag was counted yet


class Allowances(NamedTuple):
    """What each client may still be shown, in flags: a pair that is flagged in two orientations takes two.

    It is equal at the three parties. The clients of a batch are numbered from 0.
    """

    client: Indices  # of each query
    of_each_person: Indices  # by client
    in_all: Indices  # by client
    exceptions: Indices  # [3, n]: a client, a slot, and what takes the place of `of_each_person` there

    @classmethod
    def unlimited(cls, queries: int) -> Self:
        """For people who are made up, as in a benchmark."""
        most = np.full(1, UNLIMITED)
        return cls(np.zeros(queries, np.int64), most, most, np.zeros((3, 0), np.int64))


class Spent(NamedTuple):
    """What a screen opened for each client. It includes the flags of queries that were then refused."""

    stopped: NDArray[np.bool_]  # by client: it went over its allowance in all, so its search is incomplete
    groups: Indices  # by client: the ORs of groups that were opened as 1
    shown: Indices  # [3, n]: a client, a slot, and the flags opened between them
    crowded: Indices  # [2, n]: a client, and a slot whose flags went over its allowance, and were opened no further


class Account:
    """Keeps a screen's clients within their allowances. `shown` is the caller's, and so outlives a failed screen."""

    def __init__(self, allowances: Allowances, shown: list[Indices]) -> None:
        self.allowances, self._shown = allowances, shown
        self.left = allowances.in_all.copy()  # by client
        self.stopped = np.zeros(len(self.left), bool)
        self.groups = np.zeros(len(self.left), np.int64)
        self._at_groups = False
        self._crowded = [np.zeros((2, 0), np.int64)]
        keys = _keys(*allowances.exceptions[:2])
        order = np.argsort(keys)
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._exceptions = np.append(allowances.exceptions[2, order], 0)

    def of_people(self, client: Indices, slot: Indices) -> Indices:
        """The allowance of each client for each slot, as the screen began."""
        keys = _keys(client, slot)
        at = np.searchsorted(self._keys, keys)
        return np.where(self._keys[at] == keys, self._exceptions[at], self.allowances.of_each_person[client])

    def enter_groups(self, clients: Indices) -> None:
        """Notes that ORs of groups are about to be opened. Each is a sign to a party that takes it and hangs up."""
        self._shown.append(np.stack([clients, np.full_like(clients, GROUPS), np.ones_like(clients)]))
        self._at_groups = True

    def leave_groups(self) -> None:
        if self._at_groups:
            self._shown.pop()
        self._at_groups = False

    def count_groups(self, client: Indices) -> Indices:
        """Takes the client of each of some disjoint groups that hold a flag. Returns how many each client has."""
        ones = np.bincount(client, minlength=len(self.left))
        self.groups += ones
        self.stopped |= ones > self.left
        return ones

    def charge(self, client: Indices, slot: Indices, bits: Indices) -> None:
        """Counts bits as flags before they are opened, since a party that cheats can take them and then hang up."""
        self.leave_groups()
        self._shown.append(np.stack([client, slot, bits]))

    def settle(self, flags: Indices, room: Indices) -> None:
        """Corrects the last charge to the flags that were opened. `room` is what each person's allowance had left."""
        client, slot, _ = self._shown[-1]
        self._shown[-1] = np.stack([client, slot, flags])[:, flags > 0]
        np.subtract.at(self.left, client, flags)
        self.stopped |= self.left < 0
        self._crowded.append(np.stack([client, slot])[:, flags > room])

    def spent(self) -> Spent:
        return Spent(self.stopped, self.groups, total(self._shown), np.concatenate(self._crowded, 1))


def total(shown: list[Indices]) -> Indices:
    """Adds up arrays like `Spent.shown`."""
    parts = np.concatenate([np.zeros((3, 0), np.int64), *shown], 1)
    _, first, which = np.unique(_keys(*parts[:2]), return_index=True, return_inverse=True)
    return np.vstack([parts[:2, first], np.bincount(which, parts[2], len(first)).astype(np.int64)])


def _keys(client: Indices, slot: Indices) -> Indices:
    return client * UNLIMITED + slot
