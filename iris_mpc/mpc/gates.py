"""Gates on shared bits, in uint32 words on the device, and the one way to open them."""

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import Array
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits


def pass_on(session: Session, part: Array, backwards: bool = False) -> Bits:
    """Three XOR parts, already masked by a sharing of zero, to replicated shares.

    One round, in which each party sends its part to the next, or `backwards` to the previous. Opens nothing.
    """
    link = session.link
    to, source = (link.prev, link.next) if backwards else (link.next, link.prev)
    received = session.exchange({to: part}, {source: part})[source]
    return Bits(received, part) if backwards else Bits(part, received)


def reshare(session: Session, part: Array) -> Bits:
    """Any three XOR parts to fresh replicated shares. One round, a bit a bit. Opens nothing."""
    for stream in session.streams("reshare"):
        part = part ^ session.backend.keystream(stream, part.size).reshape(part.shape)
    return pass_on(session, part)


def and_gate(session: Session, x: Bits, y: Bits) -> Bits:
    """x AND y, which have one shape. One round, a bit a gate. Opens nothing."""
    x, y = x.map(session.xp.ascontiguousarray), y.map(session.xp.ascontiguousarray)
    return pass_on(session, session.backend.and_share(x, y, session.streams("and")))


def all_of(session: Session, x: Bits) -> Bits:
    """[n, ...] to the AND of the n. ceil(log2 n) rounds, about n bits a result. Opens nothing."""
    while (count := len(x.own)) > 1:
        half = (count + 1) // 2  # an odd row out is in both halves, which saves a copy
        x = and_gate(session, x.take(np.s_[:half]), x.take(np.s_[-half:]))
    return x.take(0)


def any_of(session: Session, x: Bits) -> Bits:
    """[n, ...] to the OR of the n, at the cost of `all_of`."""
    return ~all_of(session, ~x)


def open_bits(session: Session, x: Bits, wanted: Array) -> NDArray[np.uint32]:
    """Opens the bits of x that the public words `wanted` select, to all three, on the host. The rest read zero.

    Two rounds, of which the first confirms all earlier traffic, and a bit a bit. A party receives the component
    that it lacks, which is the XOR of the result and the two that it holds, and so tells it nothing more.
    """
    link = session.link
    x = x.map(lambda words: words & wanted)
    link.confirm()
    missing = session.exchange({link.prev: x.own}, {link.next: x.own})[link.next]
    link.authenticate()
    return session.backend.to_host(x.own ^ x.prev ^ missing)
