"""Backend.scores on a CPU: one pass over each tile, with everything between its steps held in the cache."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import PRIME, SCORE_BITS, SPECTRUM_ROWS, TILE, Stream
from iris_mpc.compute.cpu import chacha, folding
from iris_mpc.compute.cpu.folding import ABSENT, FOLDS, MEMBERS, SHIFTS_A_FOLD
from iris_mpc.compute.cpu.jit import INT, Array, kernel, reads, record, writes
from iris_mpc.compute.cpu.matrix import QUADS, ROW_WORDS, fill_row
from iris_mpc.compute.cpu.memory import aligned
from iris_mpc.compute.cpu.product import multiply
from iris_mpc.compute.cpu.steps import fold, round_scores
from iris_mpc.compute.cpu.table import CpuTable
from iris_mpc.iris.settings import SHIFTS

_SHIFTS, _DITHER_SHIFTS = len(SHIFTS), 32
_BATCH = 64  # the most queries that meet a tile together. Their folds must stay in the cache.
_TRANSPOSED_AT_ONCE = 64


class Probes(NamedTuple):
    """Queries that are ready for `scores`."""

    queries: int
    eyes: int
    width: int
    bits: int
    addends: NDArray[np.int64]  # [eyes, queries], times 2^16
    batches: list[tuple[int, slice, NDArray[np.int16]]]  # an eye, some queries, and a matrix for each frequency


class _Transform(NamedTuple):
    """The constants of one width."""

    prime: int
    factor: int  # the inverse of -p modulo 2^16
    families: NDArray[np.int64]
    weights: NDArray[np.int16]  # a matrix for each fold, with the factor 2^16 that `round_scores` asks for


class _Work(NamedTuple):
    """Room for one batch and one tile. The spare lines keep members and queries out of each other's cache sets."""

    highs: NDArray[np.int32]  # [QUADS, TILE]
    products: NDArray[np.int32]  # [the members of two families, queries + 1, TILE]
    folds: NDArray[np.int32]  # [queries, FOLDS x words + 1, TILE]
    sums: NDArray[np.int32]  # [FOLDS, SHIFTS_A_FOLD, TILE]


_TRANSFORM = record(_Transform, INT, INT, writes("int64", 2), writes("int16", 3))
_WORK = record(_Work, writes("int32", 2), *[writes("int32", 3)] * 3)


def prepare(probes: Array, addends: Array, bits: int) -> Probes:
    queries, eyes, width, rows = probes.shape
    if rows != SPECTRUM_ROWS:
        raise ValueError(f"a spectrum has {SPECTRUM_ROWS} rows, not {rows}")
    if addends.shape != (queries, eyes):
        raise ValueError(f"{addends.shape} addends do not fit {queries} queries of {eyes} eyes")
    if bits not in SCORE_BITS:
        raise ValueError(f"a score has {SCORE_BITS[0]} to {SCORE_BITS[-1]} bits, not {bits}")
    p, order, batches = PRIME[width], folding.order(width), []
    for eye, start in itertools.product(range(eyes), range(0, queries, _BATCH)):
        chosen = slice(start, start + _BATCH)
        all_eyes = probes[chosen].reshape(-1, eyes * width, rows)
        batches.append((eye, chosen, _matrices(p, all_eyes, eye * width + order)))
    return Probes(queries, eyes, width, bits, np.ascontiguousarray(addends.T, np.int64) * 2**16 % p, batches)


def scores(probes: Probes, table: CpuTable, first: int, tiles: int, dither: tuple[Stream, Stream]) -> Array:
    if (probes.eyes, probes.width) != (table.eyes, table.width):
        raise ValueError("the probes and the table differ in eyes or width")
    transform, runs, batch = _transform(table.width), list(table.runs(first, tiles)), min(_BATCH, probes.queries)
    work = _Work(
        highs=aligned((QUADS, TILE), np.empty),
        products=aligned((2 * MEMBERS, batch + 1, TILE), np.empty),
        folds=aligned((batch, FOLDS * len(transform.families) // 2 + 1, TILE), np.empty),
        sums=aligned((FOLDS, SHIFTS_A_FOLD, TILE), np.empty),
    )
    words = np.empty((batch, tiles, _SHIFTS, probes.bits), np.uint32)
    planes = np.empty((probes.bits, _SHIFTS, probes.eyes * probes.queries * tiles), np.uint32)
    readers = [chacha.Reader(stream, batch * tiles * _DITHER_SHIFTS * TILE) for stream in dither]
    for eye, chosen, matrices in probes.batches:
        addends = probes.addends[eye, chosen]
        shape = (len(addends), tiles, _DITHER_SHIFTS, TILE)
        up, down = (reader.read(math.prod(shape)).reshape(shape) for reader in readers)
        for done, run in runs:
            _screen(transform, matrices, addends, run, eye, done, up, down, work, words)
        units = words[: len(addends)].reshape(-1, _SHIFTS, probes.bits)
        _transpose(units, planes, (eye * probes.queries + chosen.start) * tiles)
    return planes.reshape(probes.bits, _SHIFTS, probes.eyes, probes.queries, tiles)


@cache
def _transform(width: int) -> _Transform:
    p = PRIME[width]
    weights = (folding.weights(width) * 2**16 % p).astype(np.uint16)
    matrices = _matrices(p, weights.swapaxes(0, 1), np.arange(FOLDS))
    return _Transform(p, pow(-p, -1, 2**16), folding.families(width), matrices)


def _matrices(prime: int, residues: Array, which: NDArray[np.int64]) -> NDArray[np.int16]:
    """Some matrices of residues [rows, matrices, terms], one after the other, in the form that `multiply` reads."""
    matrices = np.empty((len(which), len(residues), 2 * ROW_WORDS), np.int16)
    _fill(prime, np.ascontiguousarray(residues), which, matrices)
    return matrices


@kernel(INT, reads("uint16", 3), reads("int64", 1), writes("int16", 3))
def _fill(prime: int, residues: Array, which: Array, matrices: Array) -> None:
    for row in range(len(residues)):
        for i, matrix in enumerate(which):
            fill_row(prime, residues[row, matrix], matrices[i, row])


@kernel(reads("uint32", 3), writes("uint32", 3), INT)
def _transpose(words: Array, planes: Array, first: int) -> None:
    """Copies words [n, shifts, bits] into planes [bits, shifts, n], from place `first` on."""
    for start in range(0, len(words), _TRANSPOSED_AT_ONCE):
        part = words[start : start + _TRANSPOSED_AT_ONCE]
        for shift in range(words.shape[1]):
            for bit in range(words.shape[2]):
                target = planes[bit, shift, first + start :]
                for i in range(len(part)):
                    target[i] = part[i, shift, bit]


@kernel(_TRANSFORM, reads("int16", 3), reads("int32", 4), _WORK)
def _multiply_and_fold(transform: _Transform, matrices: Array, tile: Array, work: _Work) -> None:
    """Fills `work.folds` from a batch of queries and one eye of a tile. Two families make a word of each fold."""
    p, families, queries, products = transform.prime, transform.families, matrices.shape[1], work.products
    position, fold_words = 0, len(families) // 2 * TILE
    for word in range(len(families) // 2):
        for member in range(2 * MEMBERS):
            if families[2 * word + member // MEMBERS, member % MEMBERS] == ABSENT:
                products[member] = 0
                continue
            first, second = tile[0, position].ctypes.data, tile[-1, position, -QUADS].ctypes.data
            matrix, out = matrices[position].ctypes.data, products[member].ctypes.data
            multiply(p, matrix, queries, first, second, QUADS, work.highs.ctypes.data, out)
            position += 1
        for query in range(queries):
            fold(p, products[0, query].ctypes.data, products[0].size, work.folds[query, word].ctypes.data, fold_words)


@kernel(_TRANSFORM, INT, _WORK)
def _weigh_folds(transform: _Transform, query: int, work: _Work) -> None:
    """Fills `work.sums` from one query's folds."""
    quads, folds = len(transform.families) // 4, work.folds[query]
    for i in range(FOLDS):
        first, second = folds[2 * i * quads].ctypes.data, folds[(2 * i + 1) * quads].ctypes.data
        matrix, out = transform.weights[i].ctypes.data, work.sums[i].ctypes.data
        multiply(transform.prime, matrix, SHIFTS_A_FOLD, first, second, quads, work.highs.ctypes.data, out)


@kernel(
    *(_TRANSFORM, reads("int16", 3), reads("int64", 1), reads("int32", 6), INT, INT),
    *(reads("uint8", 4), reads("uint8", 4), _WORK, writes("uint32", 4)),
)
def _screen(
    transform: _Transform,
    matrices: Array,
    addends: Array,
    tiles: Array,
    eye: int,
    done: int,
    up: Array,
    down: Array,
    work: _Work,
    words: Array,
) -> None:
    """Fills words [queries, tiles, shifts, bits] for a batch and a run of tiles, which has `done` tiles before it."""
    p, factor, sums, bits = transform.prime, transform.factor, work.sums.ctypes.data, words.shape[3]
    for tile in range(len(tiles)):
        _multiply_and_fold(transform, matrices, tiles[tile, eye], work)
        for query in range(len(addends)):
            _weigh_folds(transform, query, work)
            at = (query, done + tile)
            plus, minus = up[at].ctypes.data, down[at].ctypes.data
            round_scores(p, factor, sums, addends[query], plus, minus, bits, words[at].ctypes.data)
