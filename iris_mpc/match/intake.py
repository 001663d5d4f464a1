"""From the parts that clients send to the replicated shares that are stored."""

import numpy as np
from numpy.typing import NDArray

from iris_mpc.mpc.gates import reshare
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits
from iris_mpc.mpc.sign import top_bit

BLOCK_PEOPLE = 1024


def share(session: Session, parts: NDArray[np.uint8], additive: NDArray[np.bool_]) -> Bits:
    """This party's XOR parts of people, uint8 [n, 2 eyes, 2 (code, mask), 8 x width], to fresh, authenticated shares.

    For an `additive` person, a code bit and its mask bit are instead the high and the low bit of a share modulo 4.
    One round and a bit a bit; if any are additive, two rounds more and 1.5 bits a bit of theirs. Opens nothing.
    """
    backend = session.backend
    words = np.ascontiguousarray(parts).view(np.uint32)
    people = Bits(np.empty_like(words), np.empty_like(words))
    for start in range(0, len(words), BLOCK_PEOPLE):
        block = np.s_[start : start + BLOCK_PEOPLE]
        people.own[block], people.prev[block] = reshare(session, backend.to_device(words[block])).map(backend.to_host)
        if len(rows := start + np.flatnonzero(additive[block])):
            planes = np.stack([words[rows, :, 1], words[rows, :, 0]]).reshape(2, -1)
            code = top_bit(session, backend.to_device(planes), session.next_lead())
            for component, bits in zip(people, code.map(backend.to_host), strict=True):
                component[rows, :, 0] = bits.reshape(len(rows), 2, -1)
    session.link.authenticate()
    return people.map(lambda component: component.view(np.uint8))


def rerandomise(session: Session, people: Bits) -> Bits:
    """New, authenticated shares of the same people, independent of the old. One round, a bit a bit. Opens nothing."""
    return share(session, people.own, np.zeros(len(people.own), bool))
