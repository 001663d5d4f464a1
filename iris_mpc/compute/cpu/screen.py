"""Backend.scores on a CPU: one pass over each tile, with everything between its steps held in the cache."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import field
from iris_mpc.compute.backend import PRIME, ROWS, SCREEN_BITS, TILE, Array, Stream
from iris_mpc.compute.cpu import chacha, simd
from iris_mpc.compute.cpu.jit import INT, kernel, reads, writes
from iris_mpc.compute.cpu.memory import aligned
from iris_mpc.compute.cpu.simd import GROUP
from iris_mpc.compute.cpu.table import TERMS, CpuTable, centred
from iris_mpc.iris.settings import SHIFTS

_SHIFTS = len(SHIFTS)
_PADDED_SHIFTS = 32
_BATCH = 32  # queries whose products with one tile stay in the second-level cache
_LINE = 16  # words in a cache line


class Probes(NamedTuple):
    count: int  # type: ignore[assignment]
    words: NDArray[np.int32]  # [eyes, width, groups of queries, TERMS, GROUP]


def prepare(probes: Array) -> Probes:
    count, eyes, width, _ = probes.shape
    words = np.zeros((eyes, width, -(-count // GROUP), TERMS, GROUP), np.int32)
    _group(centred(probes, PRIME[width]).view(np.int32).reshape(count, eyes, width, ROWS // 2), words)
    return Probes(count, words)


def scores(
    probes: Probes, table: CpuTable, first: int, tiles: int, dither: tuple[Stream, Stream], offset: int
) -> Array:
    eyes, width = table.eyes, table.width
    if probes.words.shape[:2] != (eyes, width):
        raise ValueError("the probes and the table differ in eyes or width")
    shape = (eyes, probes.count, tiles, _PADDED_SHIFTS)
    size = eyes * probes.count * tiles
    up, down = (chacha.keystream(stream, size * _PADDED_SHIFTS * TILE).reshape(*shape, TILE) for stream in dither)
    between = aligned((min(_BATCH, probes.words.shape[2] * GROUP), width // 2 + 1, TILE), np.empty)
    bits = np.empty((*shape, SCREEN_BITS), np.uint32)
    for done, run in table.runs(first, tiles):
        _screen(PRIME[width], probes.words, run, _inverse(width), up, down, offset, between, done, bits)
    planes = np.empty((SCREEN_BITS, _SHIFTS, size), np.uint32)
    _transpose(bits.reshape(size, _PADDED_SHIFTS, SCREEN_BITS), planes)
    return planes.reshape(SCREEN_BITS, _SHIFTS, *shape[:3])


@cache
def _inverse(width: int) -> NDArray[np.int32]:
    """Words [groups of shifts, width / 2, GROUP]."""
    rows = np.zeros((_PADDED_SHIFTS, width), np.uint16)
    rows[:_SHIFTS] = field.inverse(width).T
    return centred(rows, PRIME[width]).view(np.int32).reshape(-1, GROUP, width // 2).swapaxes(1, 2).copy()


@kernel(reads("int32", 4), writes("int32", 5))
def _group(probes: Array, words: Array) -> None:
    count, eyes, width, _ = probes.shape
    for eye in range(eyes):
        for f in range(width):
            for query in range(count):
                for term in range(TERMS):
                    words[eye, f, query // GROUP, term, query % GROUP] = probes[query, eye, f, term]


@kernel(
    INT,
    *(reads("int32", 5), reads("int32", 5), reads("int32", 3), reads("uint8", 5), reads("uint8", 5)),
    *(INT, writes("int32", 3), INT, writes("uint32", 5)),
)
def _screen(
    prime: int,
    probes: Array,
    tiles: Array,
    inverse: Array,
    up: Array,
    down: Array,
    offset: int,
    between: Array,
    done: int,
    bits: Array,
) -> None:
    """Fills bits [eyes, queries, `done` + tile, shifts, SCREEN_BITS]. `between` is room for _BATCH queries' tiles."""
    count, eyes, width = bits.shape[1], tiles.shape[1], tiles.shape[2]
    stride = between.shape[1] * TILE
    for eye in range(eyes):
        for tile in range(len(tiles)):
            for start in range(0, count, _BATCH):
                queries = min(_BATCH, count - start)
                for f in range(width):
                    entries = tiles[tile, eye, f].ctypes.data
                    for query in range(0, queries, GROUP):
                        group = probes[eye, f, (start + query) // GROUP].ctypes.data
                        simd.products(prime, group, entries, TERMS, between[query, f // 2].ctypes.data, stride)
                for query in range(queries):
                    for shift in range(0, _PADDED_SHIFTS, GROUP):
                        at = (eye, start + query, done + tile, shift)
                        rows, terms = inverse[shift // GROUP].ctypes.data, between[query].ctypes.data
                        plus, minus = up[at].ctypes.data, down[at].ctypes.data
                        simd.scores(prime, rows, terms, width // 2, plus, minus, offset, bits[at].ctypes.data)


@kernel(reads("uint32", 3), writes("uint32", 3))
def _transpose(bits: Array, planes: Array) -> None:
    for start in range(0, len(bits), _LINE):
        part = bits[start : start + _LINE]
        for shift in range(_SHIFTS):
            for bit in range(SCREEN_BITS):
                line = planes[bit, shift, start:]
                for i in range(len(part)):
                    line[i] = part[i, shift, bit]
