"""Backend.scores on a CPU: one pass over each tile, with everything between its steps held in the cache."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import field
from iris_mpc.compute.backend import PRIME, ROWS, SCREEN_BITS, TILE, Array, Stream
from iris_mpc.compute.cpu import chacha
from iris_mpc.compute.cpu.jit import INT, kernel, reads, writes
from iris_mpc.compute.cpu.memory import aligned
from iris_mpc.compute.cpu.product import GROUP, fill_row, row_words
from iris_mpc.compute.cpu.steps import FOLDED_TERMS, FOLDED_WORDS, fold, score
from iris_mpc.compute.cpu.table import TERMS, CpuTable
from iris_mpc.iris.settings import SHIFTS

_SHIFTS = len(SHIFTS)
_PADDED_SHIFTS = 32
_BATCH = 32  # queries whose products with one tile stay in the second-level cache
_STRIP = 128  # words of each plane that are transposed together


class Probes(NamedTuple):
    queries: int
    rows: NDArray[np.int16]  # [eyes, batches, width, queries of a batch, a row of the matrix]


def prepare(probes: Array) -> Probes:
    queries, _, width, rows = probes.shape
    if rows != ROWS:
        raise ValueError(f"a spectrum has {ROWS} rows, not {rows}")
    return Probes(queries, _matrix(PRIME[width], probes, TERMS))


def scores(
    probes: Probes, table: CpuTable, first: int, tiles: int, dither: tuple[Stream, Stream], offset: int
) -> Array:
    eyes, _, width, batch, _ = probes.rows.shape
    if (eyes, width) != (table.eyes, table.width):
        raise ValueError("the probes and the table differ in eyes or width")
    shape = (eyes, probes.queries, tiles, _PADDED_SHIFTS)
    size = eyes * probes.queries * tiles
    up, down = (chacha.keystream(stream, size * _PADDED_SHIFTS * TILE).reshape(*shape, TILE) for stream in dither)
    folded = aligned((batch, FOLDED_WORDS), np.empty)
    bits = np.empty((*shape, SCREEN_BITS), np.uint32)
    for done, run in table.runs(first, tiles):
        _screen(PRIME[width], probes.rows, run, _inverse(width), up, down, offset, folded, done, bits)
    planes = np.empty((SCREEN_BITS, _SHIFTS, size), np.uint32)
    _transpose(bits.reshape(size, _PADDED_SHIFTS, SCREEN_BITS), planes)
    return planes.reshape(SCREEN_BITS, _SHIFTS, *shape[:3])


def _matrix(prime: int, residues: Array, room: int) -> NDArray[np.int16]:
    """Residues [n, a, b, length] as rows [a, batches, b, n of a batch]. Spare rows are zero."""
    count, outer, inner, _ = residues.shape
    batch = min(_BATCH, (count - 1) // GROUP * GROUP + GROUP) or GROUP
    rows = np.zeros((outer, -(-count // batch), inner, batch, 2 * row_words(room)), np.int16)
    _fill(prime, np.ascontiguousarray(residues), room, rows)
    return rows


@cache
def _inverse(width: int) -> NDArray[np.int16]:
    """Rows [2, 16] for the first half of the frequencies: the odd shifts from -15, then the even ones from -14."""
    residues = np.zeros((_PADDED_SHIFTS, width // 2), np.uint16)
    residues[:_SHIFTS] = field.inverse(width)[: width // 2].T
    return _matrix(PRIME[width], residues.reshape(-1, 1, 2, width // 2), FOLDED_TERMS)[0, 0]  # type: ignore[no-any-return]


@kernel(INT, reads("uint16", 4), INT, writes("int16", 5))
def _fill(prime: int, residues: Array, room: int, rows: Array) -> None:
    batch = rows.shape[3]
    for n in range(len(residues)):
        for a in range(residues.shape[1]):
            for b in range(residues.shape[2]):
                fill_row(prime, residues[n, a, b], room, rows[a, n // batch, b, n % batch])


@kernel(
    INT,
    *(reads("int16", 5), reads("int32", 5), reads("int16", 3), reads("uint8", 5), reads("uint8", 5)),
    *(INT, writes("int32", 2), INT, writes("uint32", 5)),
)
def _screen(
    prime: int,
    probes: Array,
    tiles: Array,
    inverse: Array,
    up: Array,
    down: Array,
    offset: int,
    folded: Array,
    done: int,
    bits: Array,
) -> None:
    """Fills bits [eyes, queries, `done` + tile, shifts, SCREEN_BITS]. `folded` is room for one batch."""
    count, batch, half = bits.shape[1], probes.shape[3], probes.shape[2] // 2
    for eye in range(len(probes)):
        for tile in range(len(tiles)):
            for start in range(0, count, batch):
                rows, entries, queries = probes[eye, start // batch], tiles[tile, eye], min(batch, count - start)
                for f in range(half):
                    own, twin = entries[f].ctypes.data, entries[f + half].ctypes.data
                    for q in range(0, queries, GROUP):
                        out = folded[q, f // 2 * TILE :].ctypes.data
                        fold(prime, rows[f, q].ctypes.data, own, rows[f + half, q].ctypes.data, twin, out)
                for q in range(queries):
                    for parity in range(2):
                        terms = folded[q, parity * FOLDED_TERMS * TILE :].ctypes.data
                        for row in range(0, _PADDED_SHIFTS // 2, GROUP):
                            at = (eye, start + q, done + tile, 2 * row + parity)
                            plus, minus, out = up[at].ctypes.data, down[at].ctypes.data, bits[at].ctypes.data
                            score(prime, inverse[parity, row].ctypes.data, terms, half // 2, plus, minus, offset, out)


@kernel(reads("uint32", 3), writes("uint32", 3))
def _transpose(bits: Array, planes: Array) -> None:
    for start in range(0, len(bits), _STRIP):
        part = bits[start : start + _STRIP]
        for shift in range(_SHIFTS):
            for bit in range(SCREEN_BITS):
                line = planes[bit, shift, start:]
                for i in range(len(part)):
                    line[i] = part[i, shift, bit]
