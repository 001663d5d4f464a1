"""Sums of products of runs of uint16 residues, by Montgomery's method, in which no number is wider than 16 bits.

A factor comes as `montgomery` makes it. Runs are given by address, and no output may overlap an input.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iris_mpc.compute.cpu.vectors import I16, I64, LANES, Value, Vectors, inlined


def montgomery(factors: ArrayLike, prime: int) -> NDArray[np.uint16]:
    return ((np.asarray(factors, np.int64) << 16) % prime).astype(np.uint16)


@cache
def inverse_of(prime: int) -> int:
    """Modulo 2^16."""
    return pow(prime, -1, 1 << 16)


class _Lanes:
    """Emits arithmetic modulo the prime on so many neighbours, which start at index `at` of their runs."""

    def __init__(self, v: Vectors, prime: Value, inverse: Value, at: Value, count: int) -> None:
        self._v, self._b, self._at, self._count = v, v.b, at, count
        self._prime, self._inverse = self.splat(prime), self.splat(inverse)

    def splat(self, scalar: Value) -> Value:
        return self._v.splat(self._b.trunc(scalar, I16), self._count)

    def load(self, run: Value) -> Value:
        return self._v.load(self._v.past(run, self._at, 2), self._prime.type)

    def store(self, run: Value, residues: Value) -> None:
        self._v.store(self._v.past(run, self._at, 2), residues)

    def minus(self, x: Value, y: Value) -> Value:
        b = self._b
        return b.add(b.sub(x, y), b.select(b.icmp_unsigned("<", x, y), self._prime, self._prime.type(0)))

    def plus(self, x: Value, y: Value) -> Value:
        return self.minus(x, self._b.sub(self._prime, y))

    def times(self, x: Value, factor: Value) -> Value:
        """It takes away the multiple of the prime that has the product's low half, and keeps the high half."""
        multiple = self._b.mul(x, self._b.mul(factor, self._inverse))
        return self.minus(self._v.high_halves(x, factor), self._v.high_halves(multiple, self._prime))

    def products(self, terms: Sequence[tuple[Value, Value]]) -> Value:
        """The sum of some runs, each times one factor."""
        return reduce(self.plus, (self.times(self.load(run), self.splat(factor)) for run, factor in terms))


def _along(v: Vectors, prime: Value, inverse: Value, length: Value, emit: Callable[[_Lanes], None]) -> None:
    """Covers a run a register at a time. The last register overlaps the one before, rather than pass the end."""
    b, count = v.b, 2 * LANES
    with b.if_else(b.icmp_signed("<", length, I64(count))) as (if_short, if_long):
        with if_short, v.loop(0, length) as at:
            emit(_Lanes(v, prime, inverse, at, 1))
        with if_long, v.loop(0, length, count) as at:
            last = b.sub(length, I64(count))
            emit(_Lanes(v, prime, inverse, b.select(b.icmp_signed("<", at, last), at, last), count))


def _terms(v: Vectors, runs: Sequence[Value], factors: Value) -> list[tuple[Value, Value]]:
    return [(run, v.load(v.past(factors, i, 2), I16)) for i, run in enumerate(runs)]


@inlined
def three_products(
    v: Vectors, p: Value, inverse: Value, n: Value, x: Value, y: Value, z: Value, factors: Value, out: Value
) -> None:
    """The sum of three runs of n residues, each times one of the three `factors`."""
    terms = _terms(v, [x, y, z], factors)
    _along(v, p, inverse, n, lambda lanes: lanes.store(out, lanes.products(terms)))


@inlined
def each_times(v: Vectors, p: Value, inverse: Value, n: Value, x: Value, factors: Value, out: Value) -> None:
    """Each of n residues has a factor of its own."""
    _along(v, p, inverse, n, lambda lanes: lanes.store(out, lanes.times(lanes.load(x), lanes.load(factors))))


@inlined
def butterflies(
    v: Vectors, p: Value, inverse: Value, n: Value, x: Value, root: Value, plus: Value, minus: Value
) -> None:
    """The first of the two runs at x, plus and minus the root times the second."""

    def emit(lanes: _Lanes) -> None:
        even, turned = lanes.load(x), lanes.products([(v.past(x, n, 2), root)])
        lanes.store(plus, lanes.plus(even, turned))
        lanes.store(minus, lanes.minus(even, turned))

    _along(v, p, inverse, n, emit)


@inlined
def fifths(v: Vectors, p: Value, inverse: Value, n: Value, x: Value, roots: Value, out: Value) -> None:
    """The sum of the five runs at x, of which the last four are multiplied by the four `roots`."""
    terms = _terms(v, [v.past(x, n, 2 * j) for j in range(1, 5)], roots)
    _along(v, p, inverse, n, lambda lanes: lanes.store(out, lanes.plus(lanes.load(x), lanes.products(terms))))
