"""Arithmetic on uint16 residues, fused. `Backend` says what each function computes.

Numba widens every integer operation to 64 bits, so results are cut back to 32, which doubles the lanes of a vector.
"""

from collections.abc import Callable, Sequence

import numba
import numpy as np
from numpy import uint32
from numpy.typing import NDArray

from iris_mpc.compute.backend import PRIME, Stream
from iris_mpc.compute.cpu import chacha
from iris_mpc.compute.cpu.jit import INT, Array, kernel, reads, writes
from iris_mpc.compute.cpu.runs import butterflies, each_times, fifths, inverse_of, montgomery, three_products

_DRAWN_AT_ONCE = 1 << 16  # so that their keystream stays in the cache
_inlined: Callable[[Callable[..., Array]], Callable[..., Array]] = numba.njit(inline="always")


def draw(stream: Stream, count: int, modulus: int) -> Array:
    out, reader = np.empty(count, np.uint16), chacha.Reader(stream, 8 * min(count, _DRAWN_AT_ONCE))
    for start in range(0, count, _DRAWN_AT_ONCE):
        piece = out[start : start + _DRAWN_AT_ONCE]
        _draw(reader.read(8 * len(piece)).view(np.uint64), modulus, piece)
    return out


@kernel(reads("uint64", 1), INT, writes("uint16", 1))
def _draw(uniform: Array, modulus: int, out: Array) -> None:
    factor, half, low = np.uint64(np.uint32(modulus)), np.uint64(32), np.uint64(0xFFFFFFFF)
    for i in range(len(uniform)):
        out[i] = (uniform[i] >> half) * factor + ((uniform[i] & low) * factor >> half) >> half


def combine(terms: Sequence[tuple[Array, int]], modulus: int) -> Array:
    (shape,) = {array.shape for array, _ in terms}
    (x, a), (y, b), (z, c) = list(terms) + [(terms[0][0], 0)] * (3 - len(terms))
    out = np.empty(shape, np.uint16)
    factors = montgomery([a % modulus, b % modulus, c % modulus], modulus)
    _combine(x.ravel(), y.ravel(), z.ravel(), factors, modulus, inverse_of(modulus), out.ravel())
    return out


@kernel(*[reads("uint16", 1)] * 4, INT, INT, writes("uint16", 1))
def _combine(x: Array, y: Array, z: Array, factors: Array, p: int, inverse: int, out: Array) -> None:
    first, second, third = x.ctypes.data, y.ctypes.data, z.ctypes.data
    three_products(p, inverse, len(out), first, second, third, factors.ctypes.data, out.ctypes.data)


def choose(words: Array, x: Array, if_clear: tuple[int, int], if_set: tuple[int, int], modulus: int) -> Array:
    if x.shape != (32 * len(words),):
        raise ValueError(f"{len(words)} words cannot choose for {x.shape} residues")
    out = np.empty_like(x)
    _choose(np.unpackbits(words.view(np.uint8), bitorder="little"), x, *if_clear, *if_set, modulus, out)
    return out


@kernel(reads("uint8", 1), reads("uint16", 1), INT, INT, INT, INT, INT, writes("uint16", 1))
def _choose(bits: Array, x: Array, sign0: int, add0: int, sign1: int, add1: int, p: int, out: Array) -> None:
    add0, add1 = add0 + p * (sign0 < 0), add1 + p * (sign1 < 0)
    for i in range(len(out)):
        if_clear, if_set = uint32(x[i] * sign0 + add0), uint32(x[i] * sign1 + add1)
        chosen = uint32(if_set if bits[i] else if_clear)
        out[i] = min(chosen, uint32(chosen - uint32(p)))


def scale(x: Array, eyes: NDArray[np.int64], order: NDArray[np.int64], factors: NDArray[np.uint16], out: Array) -> None:
    p = PRIME[len(order)]
    if (eyes < 0).any() or (eyes >= len(x)).any() or (order < 0).any() or (order >= x.shape[1]).any():
        raise ValueError(f"these eyes and columns cannot be taken from rows {x.shape}")
    rows, out = np.ascontiguousarray(x), out.reshape(len(eyes), len(order), x.shape[2])
    _scale(rows, eyes, order, montgomery(factors, p).reshape(out.shape[1:]), p, inverse_of(p), out)


@kernel(reads("uint16", 3), *[reads("int64", 1)] * 2, reads("uint16", 2), INT, INT, writes("uint16", 3))
def _scale(x: Array, eyes: Array, order: Array, factors: Array, p: int, inverse: int, out: Array) -> None:
    for i, eye in enumerate(eyes):
        for j, column in enumerate(order):
            source, target = x[eye, column].ctypes.data, out[i, j].ctypes.data
            each_times(p, inverse, out.shape[2], source, factors[j].ctypes.data, target)


def correlate(x: Array, y: Array, pairs: NDArray[np.int64], shifts: range) -> Array:
    _, width, rows = x.shape
    if y.shape[1:] != (width, rows) or (pairs < 0).any() or (pairs >= [[len(x)], [len(y)]]).any():
        raise ValueError(f"these pairs cannot be taken from rows {x.shape} and {y.shape}")
    out = np.empty((len(shifts), pairs.shape[1]), np.uint16)
    offsets = np.array(shifts) % width * rows
    _correlate(x.reshape(len(x), -1), y.reshape(len(y), -1), np.ascontiguousarray(pairs), offsets, PRIME[width], out)
    return out


@_inlined
def _dot(x: Array, y: Array) -> Array:
    total = np.uint64(0)
    for i in range(len(x)):
        total += np.uint64(x[i]) * np.uint64(y[i])
    return total


@kernel(reads("uint16", 2), reads("uint16", 2), reads("int64", 2), reads("int64", 1), INT, writes("uint16", 2))
def _correlate(x: Array, y: Array, pairs: Array, offsets: Array, p: int, out: Array) -> None:
    for k in range(pairs.shape[1]):
        ours, theirs = x[pairs[0, k]], y[pairs[1, k]]
        for shift, offset in enumerate(offsets):
            wrap = len(ours) - offset
            out[shift, k] = (_dot(ours[:wrap], theirs[offset:]) + _dot(ours[wrap:], theirs[:offset])) % np.uint64(p)


def transform(parts: Sequence[Array], roots: NDArray[np.int64], out: Array) -> None:
    """Stockham's fast transform, which has long runs of one twiddle since all rows go through it together."""
    p = PRIME[len(roots)]
    powers = montgomery(roots[np.outer(np.arange(len(roots)), range(1, 5)) % len(roots)], p)
    work = np.empty((2, *out.shape[1:]), np.uint16)
    for eye, target in enumerate(out):
        np.concatenate([part[eye] for part in parts], 1, out=work[0])
        _transform(work.reshape(2, -1), powers, p, inverse_of(p), target.ravel())


@kernel(writes("uint16", 2), reads("uint16", 2), INT, INT, writes("uint16", 1))
def _transform(work: Array, powers: Array, p: int, inverse: int, out: Array) -> None:
    """`powers` has the first four of each root."""
    width, done, run, side = len(powers), 1, len(out), 0  # the data are [done frequencies, run]
    while done < width:
        radix = 5 if width // done % 5 == 0 else 2
        run //= radix
        source, target = work[side], out if done * radix == width else work[1 - side]
        step = width // (done * radix)
        for f in range(done):
            x = source[f * radix * run :].ctypes.data
            if radix == 2:
                plus, minus = target[f * run :].ctypes.data, target[(f + done) * run :].ctypes.data
                butterflies(p, inverse, run, x, powers[f * step, 0], plus, minus)
            else:
                for g in range(f, 5 * done, done):
                    fifths(p, inverse, run, x, powers[g * step].ctypes.data, target[g * run :].ctypes.data)
        done, side = done * radix, 1 - side
