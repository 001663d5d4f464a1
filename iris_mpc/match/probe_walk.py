"""The last level of the descent: which of a client's probes flag each of some flagged people."""

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import Indices
from iris_mpc.errors import CheckFailedError
from iris_mpc.match.allowances import Account
from iris_mpc.mpc import Session, open_any
from iris_mpc.mpc.shares import WORD, HostBits, unpack

_BITS_A_FLAG_LEFT = 64  # how many bits one step may open for each flag that a client has left in all
_WORTH_A_SKIP = 3  # steps
_STRETCHES_A_SKIP, _FEWEST_STRETCHES = 2048, 4  # for all people together, and for each


class ProbeWalk:
    """Opens each person's flags in the order of the probes, until they are over the allowance. It is used once.

    A *step* opens no more bits about a person than the allowance has left, or one word if that is less. A *skip* passes
    over empty words. It shows only where the next flag lies, which the steps would have shown anyway.
    """

    def __init__(
        self, session: Session, account: Account, client: Indices, slots: Indices, flags: HostBits, probes: Indices
    ) -> None:
        """`flags` is [people, words]: a bit for each of the `probes` of each person's client, and then zeros."""
        self._session, self._account, self._client, self._slots = session, account, client, slots
        self._flags, self._probes = flags, probes
        self._room = account.of_people(client, slots)
        self._at, self._end = np.zeros_like(probes), -(-probes // WORD)  # in words
        self._due = self._end.copy()  # what has been opened says that a flag comes before this word, unless `_met`
        self._met = np.zeros(len(probes), bool)

    def run(self, coin: bytes) -> Indices:
        """The flags, [2, n]: a person, and a probe among the client's. `coin` is as for `open_any`.

        One round a step, and two a skip. Raises CheckFailedError.
        """
        account, found, skipped = self._account, [np.zeros((2, 0), np.int64)], False
        while len(people := np.flatnonzero(self._unfinished())):
            client, words_left = self._client[people], (self._end - self._at)[people]
            share = _BITS_A_FLAG_LEFT * account.left[client] // np.bincount(client)[client]
            words = np.clip(np.minimum(self._room[people], share) // WORD, 1, words_left)
            if (not skipped or self._met[people].all()) and (words_left > _WORTH_A_SKIP * words).any():
                self._skip(people, coin)
                skipped = True
            else:
                found.append(self._step(people, words))
            if ((self._at >= self._due) & ~self._met).any():
                raise falsely_flagged()
        return np.concatenate(found, 1)

    def _unfinished(self) -> NDArray[np.bool_]:
        unfinished: NDArray[np.bool_] = (self._at < self._end) & (self._room >= 0)
        return unfinished & ~self._account.stopped[self._client]

    def _step(self, people: Indices, words: Indices) -> Indices:
        account, at = self._account, self._at
        bits = np.minimum(WORD * words, (self._probes - WORD * at)[people])
        account.charge(self._client[people], self._slots[people], bits)
        person = people.repeat(words)
        word = at[person] + np.arange(len(person)) - np.searchsorted(person, person)
        which, bit = np.nonzero(unpack(np, self._session.reveal(self._flags.take((person, word)))[:, None]))
        person, word = person[which], word[which]
        flags = np.bincount(person, minlength=len(at))[people]
        account.settle(flags, self._room[people])
        self._room[people] -= flags
        self._met[person[word < self._due[person]]] = True
        at[people] += words
        return np.stack([person, WORD * word + bit])

    def _skip(self, people: Indices, coin: bytes) -> None:
        """Cuts each person's remaining words into stretches, and moves on to the first that holds a flag.

        It opens the OR of the first stretch, of the first two, and so on. All of those from the first 1 on are 1.
        """
        account, client, at, end = self._account, self._client[people], self._at[people], self._end[people]
        count = min(int((end - at).max()), max(_FEWEST_STRETCHES, _STRETCHES_A_SKIP // len(people)))
        edges = at[:, None] + (end - at)[:, None] * np.arange(count + 1) // count
        word = np.arange(self._flags.own.shape[1])
        within = (at[:, None, None] <= word) & (word < edges[:, 1:, None])
        groups = self._flags.map(lambda words: (words[people, None] * within).reshape(-1, len(word)))
        account.charge(client, self._slots[people], np.ones_like(people))
        flagged = open_any(self._session, groups, coin).reshape(len(people), count)
        account.settle(np.zeros_like(people), self._room[people])  # the step that reaches the flag counts it
        some, first, row = flagged.any(1), flagged.argmax(1), np.arange(len(people))
        account.count_groups(client[some])
        self._at[people] = np.where(some, edges[row, first], end)
        self._due[people[some]], self._met[people[some]] = edges[row, first + 1][some], False


def falsely_flagged() -> CheckFailedError:
    """An OR that was opened as 1 must have a part that is. Otherwise a cheater could read signs that nobody counts."""
    return CheckFailedError("a group was flagged although none of its pairs is: some party has computed falsely")
