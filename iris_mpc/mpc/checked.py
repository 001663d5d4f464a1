"""Arithmetic in which no party can cheat unnoticed. It is slow, runs on the host, and serves only for audits.

A number is shared modulo 2^64 in three components that add up to it, of which party i holds i and i - 1. Only its low
32 bits count. It goes with a *tag*, which is the number times a secret. A party can add an error to a product, but does
not know what to add to the tag. Before anything is opened, the parties test one secret random combination of all
products against that of their tags. docs/protocol.md has the argument.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import HostArray, Stream
from iris_mpc.errors import CheckFailedError
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits, HostBits

Tagged: TypeAlias = HostArray
"""uint64 [2 (own, prev), 2 (number, tag), ...]. Sums, differences and public multiples are those of the arrays."""


def lowest_bit(x: Tagged) -> HostBits:
    """No carry reaches it, so the components' lowest bits are XOR shares of it."""
    return Bits(*(x[:, 0] & 1).astype(np.uint8))


class Checked:
    """One computation, which ends with `open`. Until then every message is under a pad, and nothing is opened.

    Shared bits come in as uint8 zeros and ones, and are then tagged numbers that are 0 or 1.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._one = session, np.zeros((2, 2), np.uint64)
        self._one[:, 0] = session.party == 0, session.party == 1
        self._one[:, 1] = np.concatenate([self._draw(stream, (1,)) for stream in session.streams("secret")])
        self._combined = np.zeros(2, np.uint64)  # additive shares of the combination: of the numbers, and of the tags

    def one(self, like: Tagged) -> Tagged:
        """The number 1, with as many axes."""
        return self._one.reshape(2, 2, *[1] * (like.ndim - 2))

    def inject(self, bits: HostBits) -> Tagged:
        """Three rounds, and 32 bytes a bit."""
        x: Tagged = np.zeros((2, 2, *[1] * bits.own.ndim), np.uint64)
        for component in range(3):
            x = x + self._times_component(self.one(x) - 2 * x, bits, component)
        return x

    def negate_where(self, x: Tagged, bits: HostBits) -> Tagged:
        """Three rounds, and 32 bytes a bit."""
        signs = bits.map(lambda component: 1 - 2 * component.view(np.int8))
        for component in range(3):
            x = self._times_component(x, signs, component)
        return x

    def product(self, x: Tagged, y: Tagged, times: Callable[[HostArray, HostArray], HostArray] = np.multiply) -> Tagged:
        """One round, and 16 bytes a result. `times` is bilinear. Only its first array has the tags' axis."""
        return self._noted(self._reshare(times(x[0], y[0, 0] + y[1, 0]) + times(x[1], y[0, 0])))

    def all_of(self, x: Tagged) -> Tagged:
        """The AND along the last axis, in log2 of its length rounds."""
        while (count := x.shape[-1]) > 1:
            half = (count + 1) // 2
            x = self.product(x[..., :half], x[..., -half:])
        return x[..., 0]

    def is_negative(self, x: Tagged, bits: int) -> Tagged:
        """For numbers that fit into so many bits with their sign, from 3 to 32. 5 + log2(bits - 2) rounds.

        It adds up the bits of the three components, of which each has two holders.
        """
        planes = Bits(*(x[:, 0, ..., None] >> np.arange(bits, dtype=np.uint64) & 1).astype(np.uint8))
        total = carry = np.zeros((2, 2, *planes.own.shape), np.uint64)
        for component in range(3):
            factors = np.stack(np.broadcast_arrays(self.one(total), total), 2)
            bit, both = np.moveaxis(self._times_component(factors, planes, component), 2, 0)
            total, carry = total + bit - 2 * both, carry + both
        generates = self.product(total[..., 1:], carry[..., :-1])
        passes = total[..., 1:] + carry[..., :-1] - 2 * generates
        top, spans = passes[..., -1], np.stack([generates, passes], 2)[..., :-1]
        while (count := spans.shape[-1]) > 1:
            low, high = spans[..., 0 : count - 1 : 2], spans[..., 1::2]
            joined = self.product(low, high[:, :, 1:])
            joined[:, :, 0] += high[:, :, 0]
            spans = np.concatenate([joined, spans[..., count - count % 2 :]], -1)
        carried = spans[:, :, 0, ..., 0]
        negative: Tagged = top + carried - 2 * self.product(top, carried)
        return negative

    def open(self, bits: Tagged, *public: HostArray) -> NDArray[np.bool_]:
        """Raises CheckFailedError unless every product was right, and only then opens the bits. Five rounds.

        `public` says what was computed. A wrong number passes with a chance below 2^-27.
        """
        session, secret = self._session, self._one[:, 1:]
        number, tag = np.split(self._reshare(self._combined), 2, 1)
        own, prev = self._reshare(tag[0] - secret[0] * (number[0] + number[1]) - secret[1] * number[0])
        session.confirm(*public)
        lacking = session.reveal(Bits(own, prev)) ^ own ^ prev
        if (own + prev + lacking).any():
            raise CheckFailedError("some party has computed falsely in an audit")
        return session.reveal(lowest_bit(bits)).astype(bool)

    def _times_component(self, x: Tagged, factors: HostBits, component: int) -> Tagged:
        """x times one component of `factors`. One round, in which only its two holders send."""
        session, streams = self._session, self._session.streams("checked")
        role, shape = session.role(component), np.broadcast_shapes(x.shape[1:], factors.own.shape)
        z = np.empty((2, *shape), np.uint64)
        if role == 0:
            z[1] = self._draw(streams.prev, shape)
            z[0] = (x[0] + x[1]) * factors.own.astype(np.uint64) + self._draw(streams.next, shape) - z[1]
        elif role == 1:
            z[0] = x[0] * factors.prev.astype(np.uint64) - self._draw(streams.prev, shape)
        else:
            z[0] = self._draw(streams.next, shape)
        self._pass_on(z, sends=role < 2, receives=role > 0)
        return self._noted(z)

    def _reshare(self, part: HostArray) -> HostArray:
        z, (first, second) = np.empty((2, *part.shape), np.uint64), self._session.streams("checked")
        z[0] = part + self._draw(first, part.shape) - self._draw(second, part.shape)
        self._pass_on(z)
        return z

    def _pass_on(self, z: HostArray, *, sends: bool = True, receives: bool = True) -> None:
        """Sends the own component to the next party, and fills in the other."""
        link, backend = self._session.link, self._session.backend
        own = backend.to_device(z[0].copy())  # a link may keep what it is given
        received = self._session.exchange({link.next: own} if sends else {}, {link.prev: own} if receives else {})
        if receives:
            z[1] = backend.to_host(received[link.prev])

    def _noted(self, z: Tagged) -> Tagged:
        """Adds products to the combination. Its weights stay secret, so that a failure shows nothing of the numbers."""
        flat = z.reshape(2, 2, -1)
        own, prev = (self._draw(stream, flat.shape[2:]) for stream in self._session.streams("weights"))
        self._combined += np.einsum("tn,n", flat[0], own + prev) + np.einsum("tn,n", flat[1], own)
        return z

    def _draw(self, stream: Stream, shape: tuple[int, ...]) -> HostArray:
        backend = self._session.backend
        return backend.to_host(backend.keystream(stream, 2 * int(np.prod(shape)))).view(np.uint64).reshape(shape)
