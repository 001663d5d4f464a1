"""Exact products of a matrix and a tile, for 2^15 < p < 52000, with an estimate from one byte of each residue.

We take a sum S modulo 2^32 from the whole residues, and an estimate E of S / 16p from the bytes. Since
|S - 16pE| < 2^31, the low 32 bits are enough to find S - 16pE.

The proof. A residue b of the tile is 1024 (t - 31.5) + d, where t is 0 to 63 and |d| <= 512. Its size leaves
1024 |t - 31.5| <= 26896. A residue a of the matrix is (p / 64) h + e, where |h| <= 32 and |e| <= p / 128. E is the
sum of h (t - 31.5), so a product adds a d + 1024 (t - 31.5) e to S - 16pE. That is at most 256p + 211p. Rounding the
sums of 31.5 h to integers adds at most 16p, so with 68 products |S - 16pE| < 32000p, which is under 2^31.

Without VNNI, E is summed in the two int16 of a word. Each takes 34 products, and 34 x 32 x 26896 / 1024 < 2^15.

Last, the result becomes its low half plus 2^16 - p times its high half. That is under 32000p (2^16 - p) / 2^16 + 2^17,
which for any p is under 5.3e8.
"""

from collections.abc import Callable, Sequence
from typing import Any

from iris_mpc.compute.backend import TILE
from iris_mpc.compute.cpu.jit import INT, kernel
from iris_mpc.compute.cpu.matrix import BYTES_AT, QUADS, ROW_WORDS, RUN_WORDS, RUNS, SECOND_AT, START_AT
from iris_mpc.compute.cpu.vectors import I32, LANES, LINE_BYTES, VNNI, WORDS, Value, Vectors, inlined

_SUMS = 16 if LANES == 16 else 8  # half of the registers hold sums
_MOST_ROWS = _SUMS // 2
_AHEAD_BYTES = 6 * RUN_WORDS * TILE  # along each run: prefetching is one and a half tiles ahead


class _Prefetcher:
    """Asks for lines further along a table's runs, by turns. Memory is fastest if it is asked at an even pace."""

    def __init__(self, v: Vectors, halves: Sequence[Value], skipped_lines: int = 0) -> None:
        self._v = v
        ahead_bytes = _AHEAD_BYTES + skipped_lines // RUNS * LINE_BYTES
        self._next = [v.variable(v.past(half, ahead_bytes, 1)) for half in halves[:RUNS]]

    def line(self) -> None:
        v = self._v
        now, *later = map(v.b.load, self._next)
        v.prefetch(now)
        for address, place in zip([*later, v.past(now, LINE_BYTES, 1)], self._next, strict=True):
            v.b.store(address, place)


@inlined
def _take_high_bits(v: Vectors, first: Value, second: Value, quads: Value, highs: Value) -> None:
    """Fills words [quads, TILE] with the bytes t: each int16 has one from the first half, then one from the second."""
    b, prefetcher = v.b, _Prefetcher(v, (first, second))
    with v.loop(0, quads) as quad:
        prefetcher.line()
        for slot in range(0, TILE, LANES):
            low, high, out = (v.past(v.past(words, quad, 4 * TILE), slot) for words in (first, second, highs))
            low = v.by_halves(b.lshr, v.load(low), WORDS(0x000A000A))
            high = b.and_(b.lshr(v.load(high), WORDS(2)), WORDS(0x3F003F00))
            v.store(out, b.xor(b.or_(low, high), WORDS(0x20202020)))  # flipping the sign of six bits adds 32


def _block_of(count: int) -> Callable[..., None]:
    """Multiplies so many rows at once, taking as many slots at a time as the registers can sum."""
    span = min(TILE // LANES, 4 if 4 * count <= _SUMS else 2)  # registers of slots

    def block(
        v: Vectors, prime: Value, matrix: Value, first: Value, second: Value, quads: Value, highs: Value, out: Value
    ) -> None:
        b, rows = v.b, [v.past(matrix, i * ROW_WORDS) for i in range(count)]
        minus_unit = v.splat(b.mul(b.trunc(prime, I32), I32(-16)))
        prefetcher = _Prefetcher(v, (first, second), QUADS)  # where `_take_high_bits` ends

        def accumulate(add: Any, sums: Sequence[Value], source: Value, weights_at: int, quad: Value) -> None:
            """Adds the products of a word of each row and `span` registers of words from the source."""
            factors = [v.load(v.past(v.past(source, quad, 4 * TILE), i * LANES)) for i in range(span)]
            for r, row in enumerate(rows):
                weight = v.splat(v.load(v.past(v.past(row, weights_at), quad), I32))
                for total, factor in zip(sums[r * span : (r + 1) * span], factors, strict=True):
                    b.store(add(b.load(total), factor, weight), total)

        with v.loop(0, TILE, span * LANES) as slot:
            starts = [v.splat(v.load(v.past(row, START_AT), I32)) for row in rows]
            sums = [v.variable(start) for start in starts for _ in range(span)]
            with v.loop(0, quads) as quad:
                if span * LANES == TILE:
                    prefetcher.line()
                accumulate(v.add_byte_products, sums, v.past(highs, slot), BYTES_AT, quad)
            estimates = [b.load(total) for total in sums]
            if not VNNI:
                estimates = [v.add_half_products(WORDS(0), halves, WORDS(0x00010001)) for halves in estimates]

            sums = [v.variable(b.mul(estimate, minus_unit)) for estimate in estimates]
            both = [(first, 0), (second, SECOND_AT)]
            # Given two VNNI instructions on one sum, LLVM turns one into two slower ones. So each half has its loop.
            for halves in [both[:1], both[1:]] if VNNI else [both]:
                with v.loop(0, quads) as quad:
                    for half, weights_at in halves:
                        prefetcher.line()
                        accumulate(v.add_half_products, sums, v.past(half, slot), weights_at, quad)
            for i, total in enumerate(sums):
                address = v.past(v.past(out, slot), i // span * TILE + i % span * LANES)
                v.store(address, _narrow(v, b.load(total), prime))

    return inlined(block)


def _narrow(v: Vectors, x: Value, prime: Value) -> Value:
    """The low half of each word plus 2^16 - p times its high half."""
    b = v.b
    weights = v.splat(b.or_(b.shl(b.sub(I32(1 << 16), b.trunc(prime, I32)), I32(16)), I32(1)))
    signed_low = b.xor(x, WORDS(0x8000))  # 2^15 less than the low half, when it is read with a sign
    return v.add_half_products(WORDS(0x8000), signed_low, weights)


_most_rows, _three_rows, _two_rows, _one_row = map(_block_of, (_MOST_ROWS, 3, 2, 1))


@kernel(*[INT] * 8)
def multiply_by_bytes(
    prime: int, matrix: int, rows: int, first: int, second: int, quads: int, highs: int, out: int
) -> None:
    """Does what `product.multiply` says."""
    _take_high_bits(first, second, quads, highs)
    while rows:
        count = _MOST_ROWS if rows >= _MOST_ROWS else min(rows, 3)
        if count == _MOST_ROWS:
            _most_rows(prime, matrix, first, second, quads, highs, out)
        elif count == 3:
            _three_rows(prime, matrix, first, second, quads, highs, out)
        elif count == 2:
            _two_rows(prime, matrix, first, second, quads, highs, out)
        else:
            _one_row(prime, matrix, first, second, quads, highs, out)
        rows, matrix, out = rows - count, matrix + 4 * ROW_WORDS * count, out + 4 * TILE * count
