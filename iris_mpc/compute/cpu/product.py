"""Exact products of a matrix and a tile modulo p, from 16-bit and 8-bit multiplications.

A *word* is two int16 residues that are neighbours in the sum, and a *tile* is words [terms, TILE slots]. The true
sum S needs 39 bits. We take S modulo 2^32 from the whole residues, and an estimate E of S / p from eight high bits
of each. Every product adds under 8.3e6 to |S - pE|, so for up to 256 of them that fits an int32, and the low 32
bits of S are enough to find it.

A row of the matrix is words: `room` of residues r, then `room` of their high bits round(256 r / p), then E's
constant term. With VNNI the high bits are bytes, the first half of the row's interleaved with the second half's.
"""

from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import register_jitable

from iris_mpc.compute.backend import TILE, Array
from iris_mpc.compute.cpu.vectors import HALVES, I32, I64, LANES, VNNI, WORDS, Value, Vectors

GROUP = 4  # rows of the matrix at a time
SPAN = 2 if LANES == 16 else 1  # registers of slots at a time: the sums then take half of the register file
_HIGH_SHARE = 2 if VNNI else 1  # words of residues for each word of high bits


@register_jitable  # type: ignore[untyped-decorator]
def row_words(room: int) -> Any:
    return room + room // _HIGH_SHARE + 1


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def fill_row(prime: int, residues: Array, room: int, row: Array) -> None:
    """Writes uint16 residues into a row, seen as int16."""
    half, scale, top, total = len(residues) // 2, np.float32(256 / prime), np.int32(prime * 255 // 512), np.int32(0)
    first, second, rest = row[:half], row[half:], residues[half:]
    highs, later_highs = row[2 * room :], row[2 * room + half :]
    for i in range(half):
        a = np.int32(residues[i] - prime if residues[i] > top else residues[i])  # so that high bits are -128 to 127
        b = np.int32(rest[i] - prime if rest[i] > top else rest[i])
        high_a, high_b = np.int32(np.rint(np.float32(a) * scale)), np.int32(np.rint(np.float32(b) * scale))
        first[i], second[i] = a, b
        if VNNI:
            highs[i] = high_a & 0xFF | high_b << 8
        else:
            highs[i], later_highs[i] = high_a, high_b
        total = np.int32(total + high_a + high_b)
    constant = -255 * total >> 1  # a tile's high byte is read unsigned and rounded down: 127.5 too high on average
    row[-2], row[-1] = constant, constant >> 16


def product(v: Vectors, matrix: Value, room: int, tile: Value, terms: Value, ahead: int = 0) -> list[list[Value]]:
    """Emits S - pE for GROUP rows and SPAN registers of slots.

    It prefetches the rows that follow, and the tile that is `ahead` words further on.
    """
    b = v.b
    rows = [v.past(matrix, i * row_words(room)) for i in range(GROUP)]
    constants = [v.splat(v.load(v.past(row, row_words(room) - 1), I32)) for row in rows]
    wholes = [[cgutils.alloca_once_value(b, WORDS(0)) for _ in range(SPAN)] for _ in rows]
    estimates = [[cgutils.alloca_once_value(b, constant) for _ in range(SPAN)] for constant in constants]

    def accumulate(add: Any, sums: list[list[Value]], factors: list[Value], start: int, term: Value) -> None:
        for row, totals in zip(rows, sums, strict=True):
            weight = v.splat(v.load(v.past(v.past(row, start), term), I32))
            for total, factor in zip(totals, factors, strict=True):
                b.store(add(b.load(total), factor, weight), total)

    half = b.lshr(terms, I64(1))
    with cgutils.for_range(b, half) as step:
        both = (step.index, b.add(step.index, half))
        addresses = [[v.past(v.past(tile, term, 4 * TILE), i * LANES) for i in range(SPAN)] for term in both]
        words = [[v.load(address) for address in line] for line in addresses]
        for term, factors in zip(both, words, strict=True):
            accumulate(v.add_half_products, wholes, factors, 0, term)
        if VNNI:
            highs = [_high_bytes(v, *pair) for pair in zip(*words, strict=True)]
            accumulate(v.add_byte_products, estimates, highs, room, step.index)
        else:
            for term, factors in zip(both, words, strict=True):
                accumulate(v.add_half_products, estimates, [_high_halves(v, x) for x in factors], room, term)
        if ahead:
            v.prefetch(v.past(v.past(matrix, 4 * GROUP * row_words(room)), step.index, 64))
            for start in range(0, 2 * TILE, 16):
                v.prefetch(v.past(v.past(tile, step.index, 8 * TILE), ahead + start))
    return [
        [b.sub(b.load(whole), b.mul(b.load(estimate), v.prime)) for whole, estimate in zip(*row, strict=True)]
        for row in zip(wholes, estimates, strict=True)
    ]


def _high_halves(v: Vectors, words: Value) -> Value:
    unsigned = v.b.xor(v.b.bitcast(words, HALVES), HALVES(0x8000))
    return v.b.bitcast(v.b.lshr(unsigned, HALVES(8)), WORDS)


def _high_bytes(v: Vectors, first: Value, second: Value) -> Value:
    b = v.b
    low = b.bitcast(b.lshr(b.bitcast(first, HALVES), HALVES(8)), WORDS)
    return b.xor(b.or_(low, b.and_(second, WORDS(0xFF00FF00))), WORDS(0x80808080))
