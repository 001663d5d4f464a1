"""The operands of the screen's products: a matrix of residues, and a tile of them for each of TILE slots.

A *word* is two int16 residues that are neighbours in a sum. A row of the matrix and a tile each have two halves, and
a *quad* is the same word of both. Half a tile is words [quads, TILE]. The two may lie far apart.

The residues are centred: a matrix's are at most p / 2 in size, and a tile's at most p / 2 + 384.
"""

import numpy as np
from numba.extending import register_jitable

from iris_mpc.compute.backend import SPECTRUM_ROWS
from iris_mpc.compute.cpu.jit import Array
from iris_mpc.compute.cpu.vectors import VNNI

QUADS = SPECTRUM_ROWS // 4  # the most that a row or a tile may have

# A table keeps the halves of its tiles in so many runs, which the screen reads side by side. The AVX2 cores that were
# measured read two runs from memory faster than one, and those with VNNI read one faster than two.
RUNS = 1 if VNNI else 2
RUN_WORDS = 2 * QUADS // RUNS  # of a slot, at one frequency

# A row is words: its two halves, and then for byte_product.py the bytes h and the value at which their sums start.
SECOND_AT, BYTES_AT, START_AT, ROW_WORDS = QUADS, 2 * QUADS, 3 * QUADS, 3 * QUADS + 1


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def fill_row(prime: int, residues: Array, row: Array) -> None:
    """Writes uint16 residues, four for each quad, into a row that is seen as int16."""
    half, top, scale = len(residues) // 2, prime // 2, np.float32(64 / prime)
    rest, second, pairs = residues[half:], row[2 * SECOND_AT :], row[2 * BYTES_AT :]
    for i in range(half):
        a = np.int32(residues[i] - prime if residues[i] > top else residues[i])
        b = np.int32(rest[i] - prime if rest[i] > top else rest[i])
        row[i], second[i] = a, b
        pairs[i] = np.int32(np.rint(np.float32(a) * scale)) & 0xFF | np.int32(np.rint(np.float32(b) * scale)) << 8
    low = high = 0  # the sums of the h that meet in each half of a word
    for i in range(0, half, 2):
        low += np.int8(pairs[i]) + (pairs[i] >> 8)
        high += np.int8(pairs[i + 1]) + (pairs[i + 1] >> 8)
    low, high = -63 * low >> 1, -63 * high >> 1  # times -31.5
    if VNNI:  # whose sums are whole words
        low, high = low + high, (low + high) >> 16
    row[2 * START_AT], row[2 * START_AT + 1] = low, high
