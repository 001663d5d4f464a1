"""The sign of a number of which each party holds one additive share."""

import numpy as np

from iris_mpc.compute.backend import Array, Components
from iris_mpc.mpc.gates import and_gate, pass_on
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import WORD, Bits, concatenate, pack, stack


def top_bit(session: Session, planes: Array, turn: int) -> Bits:
    """Bit-sliced additive shares modulo 2^k, uint32 [k, n], to the shared top bit of their sum, [n].

    A ripple adder, for the fewest bytes: k rounds, and 2k - 1 bits a number. Opens nothing.

    `turn` modulo 3 is the lead, and its parity the way round. Six turns in a row load all links alike in each round.
    The last round goes backwards, against the gates that follow.
    """
    a, b = _two_terms(session, planes, turn)
    carry: Components = (None, None)
    for i in range(len(planes) - 1):
        part = session.backend.carry_share(_plane(a, i), _plane(b, i), carry, session.streams("carry"))
        carry = pass_on(session, part, backwards=(i + turn) % 2 == 1 or i == len(planes) - 2)
    return _xor(session, planes[-1], _plane(a, -1), _plane(b, -1), carry)


def is_negative(session: Session, numbers: Array) -> Bits:
    """Additive shares modulo 2^32, uint32 [..., n], to the shared signs, packed as [..., ceil(n / 32)].

    A carry tree, for the fewest rounds: 7 rounds, and 125 bits a number. Opens nothing.
    """
    xp = session.xp
    shifts = xp.arange(WORD, dtype=np.uint32).reshape(-1, *[1] * numbers.ndim)
    sliced = pack(xp, numbers >> shifts & 1)
    planes = sliced.reshape(WORD, -1)
    a, b = (_xor(session, planes, term) for term in _two_terms(session, planes, session.next_lead()))
    low, top = np.s_[:-1], np.s_[-1:]
    total = a ^ b
    # The top place "generates" its own sum bit and always propagates, so that its carry out is the sign.
    generates = concatenate(xp, [and_gate(session, a.take(low), b.take(low)), total.take(top)])
    propagates = concatenate(xp, [total.take(low), ~(total ^ total).take(top)])
    lower, upper = np.s_[0::2], np.s_[1::2]
    while len(generates.own) > 1:
        through = stack(xp, [propagates.take(upper)] * 2)
        passed = and_gate(session, through, stack(xp, [generates.take(lower), propagates.take(lower)]))
        generates, propagates = generates.take(upper) ^ passed.take(0), passed.take(1)
    return generates.map(lambda words: words.reshape(sliced.shape[1:]))


def _two_terms(session: Session, planes: Array, turn: int) -> tuple[Components, Components]:
    """Three additive shares to the shared bits of two terms with the same sum. One round, k bits a number.

    Role 0 alone knows the first term, and shares it: one peer is told it under a pad, and the other draws the pad.
    Those two know the second term, which is a component as it is.
    """
    backend, link, role, told = session.backend, session.link, session.role(turn), 1 if turn % 2 else 2
    split, cover = session.streams("split"), session.streams("cover")

    def pad() -> Array:
        stream = cover.next if (role, told) in ((0, 2), (2, 1)) else cover.prev
        return backend.keystream(stream, planes.size).reshape(planes.shape)

    if role == 0:
        drawn, covered = pad(), backend.add_planes(planes, plus=split)
        covered ^= drawn
        session.exchange({link.next if told == 1 else link.prev: covered}, {})
        return (covered, drawn) if told == 1 else (drawn, covered), (None, None)
    lead, other = (link.prev, link.next) if role == 1 else (link.next, link.prev)
    mine = backend.add_planes(planes, minus=[split.prev if role == 1 else split.next])
    received = session.exchange({other: mine}, dict.fromkeys([other, lead] if role == told else [other], mine))
    first, second = received[lead] if role == told else pad(), backend.add_planes(mine, plus=[received[other]])
    return ((None, first), (second, None)) if role == 1 else ((first, None), (None, second))


def _plane(term: Components, index: int) -> Components:
    own, prev = term
    return None if own is None else own[index], None if prev is None else prev[index]


def _xor(session: Session, like: Array, *terms: Components) -> Bits:
    total = Bits(session.xp.zeros_like(like), session.xp.zeros_like(like))
    for term in terms:
        for component, words in zip(total, term, strict=True):
            if words is not None:
                component ^= words
    return total
