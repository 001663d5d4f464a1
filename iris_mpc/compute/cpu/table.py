"""Spectra in host memory, in blocks of tiles that never move."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import PRIME, SPECTRUM_ROWS, TILE, Table
from iris_mpc.compute.cpu import folding
from iris_mpc.compute.cpu.jit import INT, Array, kernel, reads, writes
from iris_mpc.compute.cpu.matrix import RUN_WORDS, RUNS
from iris_mpc.compute.cpu.memory import untouched

BLOCK_TILES = 32


class CpuTable(Table):
    """A block is words [block_tiles, eyes, RUNS, width, RUN_WORDS, TILE]; a word is two centred residues.

    The frequencies are in the order in which the screen reads them.
    """

    def __init__(self, width: int, eyes: int, block_tiles: int = BLOCK_TILES) -> None:
        self.width, self.eyes, self._block_tiles = width, eyes, block_tiles
        self.slot_bytes = eyes * width * SPECTRUM_ROWS * 2
        self.written = 0  # slots up to the last one written: only these take up memory
        self._prime, self._order = PRIME[width], folding.order(width)
        self._reserved = 0
        self._blocks: list[NDArray[np.int32]] = []

    def reserve(self, slots: int) -> None:
        while len(self._blocks) * self._block_tiles * TILE < slots:
            self._blocks.append(untouched((self._block_tiles, self.eyes, RUNS, self.width, RUN_WORDS, TILE)))
        self._reserved = max(self._reserved, slots)

    def write(self, slots: NDArray[np.int64], spectra: Array) -> None:
        if spectra.shape != (len(slots), self.eyes, self.width, SPECTRUM_ROWS) or spectra.dtype != np.uint16:
            raise ValueError(f"{spectra.dtype} {spectra.shape} is not the spectra of {len(slots)} slots")
        residues, buffer = np.ascontiguousarray(spectra), np.empty((TILE, SPECTRUM_ROWS), np.uint16)
        for block, rows, places in self._by_block(slots):
            _scatter(self._prime, self._order, residues, rows, places, buffer, buffer.view(np.int32), block)
        self.written = max(self.written, int(slots.max(initial=-1)) + 1)

    def read(self, slots: NDArray[np.int64]) -> Array:
        spectra = np.empty((len(slots), self.eyes, self.width, SPECTRUM_ROWS), np.uint16)
        buffer = np.empty((TILE, SPECTRUM_ROWS), np.int16)
        for block, rows, places in self._by_block(slots):
            _gather(self._prime, self._order, block, rows, places, buffer.view(np.int32), buffer, spectra)
        return spectra

    def copy_from(self, source: Self, slots: NDArray[np.int64]) -> None:
        """Moves the words as they lie, without turning them into spectra and back."""
        if (source.width, source.eyes) != (self.width, self.eyes) or len(slots) > self._reserved:
            raise ValueError(f"this table cannot hold {len(slots)} slots of that one")
        source._require_reserved(slots)
        (tiles, lanes), place = np.divmod(slots.astype(np.int64), TILE), np.arange(len(slots))
        starts = np.flatnonzero((np.diff(tiles, prepend=-1) != 0) | (place % TILE == 0)).tolist()
        for start, end in pairwise([*starts, len(slots)]):
            _copy_lanes(source._tile(tiles[start]), lanes[start:end], self._tile(start // TILE), start % TILE)
        self.written = max(self.written, len(slots))

    def runs(self, first: int, tiles: int) -> Iterator[tuple[int, NDArray[np.int32]]]:
        """So many tiles from slot `first`, in contiguous runs, each with the number of tiles before it."""
        if first < 0 or first % TILE or first + tiles * TILE >= self._reserved + TILE:
            raise IndexError(f"{tiles} tiles from slot {first} are not among the {self._reserved} reserved slots")
        done = 0
        while done < tiles:
            block, start = divmod(first // TILE + done, self._block_tiles)
            run = self._blocks[block][start : start + tiles - done]
            yield done, run
            done += len(run)

    def _tile(self, number: int) -> NDArray[np.int32]:
        """[words of a slot, TILE]."""
        block, place = divmod(number, self._block_tiles)
        return self._blocks[block][place : place + 1].reshape(-1, TILE)

    def _require_reserved(self, slots: NDArray[np.int64]) -> None:
        if len(slots) and (slots.min() < 0 or slots.max() >= self._reserved):
            raise IndexError(f"a slot is not among the {self._reserved} reserved")

    def _by_block(self, slots: NDArray[np.int64]) -> Iterator[tuple[Array, Array, Array]]:
        """Each block that is named, with indices into `slots` and the places in the block that they name, in order."""
        if not len(slots):
            return
        self._require_reserved(slots)
        order = np.argsort(slots)
        blocks, places = np.divmod(slots[order].astype(np.int64), self._block_tiles * TILE)
        edges = np.flatnonzero(np.diff(blocks, prepend=-1, append=-1))
        for start, end in pairwise(edges):
            yield self._blocks[blocks[start]], order[start:end], places[start:end]


@kernel(reads("int32", 2), reads("int64", 1), writes("int32", 2), INT)
def _copy_lanes(source: Array, lanes: Array, target: Array, first: int) -> None:
    """Copies these lanes of one tile to the lanes of another from `first` on."""
    for word in range(len(source)):
        ours, theirs = target[word, first:], source[word]
        for i in range(len(lanes)):
            ours[i] = theirs[np.uint64(lanes[i])]  # unsigned, or Numba would test for an index from the end


# The next two kernels take TILE slots through one frequency before the next, so that neighbours share cache lines.


@kernel(
    INT,
    reads("int64", 1),
    reads("uint16", 4),
    *[reads("int64", 1)] * 2,
    writes("uint16", 2),
    reads("int32", 2),
    writes("int32", 6),
)
def _scatter(
    prime: int, order: Array, spectra: Array, rows: Array, places: Array, halves: Array, words: Array, block: Array
) -> None:
    """`halves` and `words` are two views of one buffer."""
    modulus, top = np.uint16(prime), np.uint16(prime // 2)
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        for eye in range(block.shape[1]):
            for position, f in enumerate(order):
                for i in range(count):
                    source = spectra[rows[start + i], eye, f]
                    for row in range(SPECTRUM_ROWS):
                        halves[i, row] = source[row] - modulus if source[row] > top else source[row]
                for i in range(count):
                    tile, lane = divmod(places[start + i], TILE)
                    for run in range(RUNS):
                        target = block[tile, eye, run, position]
                        for word in range(RUN_WORDS):
                            target[word, lane] = words[i, run * RUN_WORDS + word]


@kernel(
    INT,
    reads("int64", 1),
    reads("int32", 6),
    *[reads("int64", 1)] * 2,
    writes("int32", 2),
    reads("int16", 2),
    writes("uint16", 4),
)
def _gather(
    prime: int, order: Array, block: Array, rows: Array, places: Array, words: Array, halves: Array, spectra: Array
) -> None:
    """`words` and `halves` are two views of one buffer."""
    modulus = np.int16(prime)
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        for eye in range(block.shape[1]):
            for position, f in enumerate(order):
                for i in range(count):
                    tile, lane = divmod(places[start + i], TILE)
                    for run in range(RUNS):
                        source = block[tile, eye, run, position]
                        for word in range(RUN_WORDS):
                            words[i, run * RUN_WORDS + word] = source[word, lane]
                for i in range(count):
                    target = spectra[rows[start + i], eye, f]
                    for row in range(SPECTRUM_ROWS):
                        target[row] = halves[i, row] + modulus if halves[i, row] < 0 else halves[i, row]
