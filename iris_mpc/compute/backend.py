"""What a backend computes for one party. Every backend gives the same bytes from the same keys.

Arrays are C-contiguous and live on the backend's device. Methods may be called from several threads at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self, cast

import numpy as np

from iris_mpc.compute.arrays import AnyKind, DeviceArray, HostArray, Indices
from iris_mpc.compute.circuit import Circuit

# The smallest primes that are 1 modulo the width, and of which half holds every score of a match with its offset. A
# score is rounded to a fraction of the prime, so a smaller one rounds more finely for the same bits.
PRIME = {200: 40801, 256: 51713}
SPECTRUM_ROWS = 68  # of one eye: 64 signed rows, then 4 mask rows
TILE = 32  # entries whose bits share a word
SCORE_BITS = range(6, 11)  # how finely a score may be rounded
TAG_BYTES = 16
_BLOCK_EYES = 128  # bounds the workspace of the generic arithmetic
_COPIED_AT_ONCE = 64  # slots


class Stream(NamedTuple):
    """The ChaCha20 keystream of RFC 8439 from block 0, read as little-endian words."""

    key: bytes
    nonce: bytes

    def __repr__(self) -> str:
        return f"Stream(nonce={self.nonce.hex()})"


class Sealed(NamedTuple):
    """Planes as they arrived, with what `Backend.unseal` needs."""

    stream: Stream
    data: DeviceArray  # uint8
    verified: DeviceArray
    shape: tuple[int, int]


class Evaluated(NamedTuple):
    """What `Backend.evaluate_sealed` makes. A message that is not kept is None in the first two."""

    arrays: list[DeviceArray | None]  # those given, unsealed
    outputs: list[DeviceArray | None]
    messages: list[DeviceArray]  # sealed, in the order of `Circuit.sent`


class Table(ABC):
    """Spectra in numbered slots, in the layout that the backend screens fastest. Unwritten slots are zero."""

    width: int
    eyes: int

    @abstractmethod
    def reserve(self, slots: int) -> None:
        """Makes room for slots 0 to `slots` - 1 without moving what is there. Raises MemoryError."""

    @abstractmethod
    def write(self, slots: Indices, spectra: DeviceArray) -> None:
        """Stores uint16 residues [len(slots), eyes, width, SPECTRUM_ROWS] in distinct, reserved slots."""

    @abstractmethod
    def read(self, slots: Indices) -> DeviceArray:
        """The inverse of `write`."""

    def copy_from(self, source: Self, slots: Indices) -> None:
        """Fills the first slots, which are reserved, with these slots of another table of the same width and eyes."""
        for start in range(0, len(slots), _COPIED_AT_ONCE):
            some = slots[start : start + _COPIED_AT_ONCE]
            self.write(start + np.arange(len(some)), source.read(some))

    @property
    def resident_share(self) -> float:
        """How much of the table is on the device. The rest is streamed from host memory by `scores`."""
        return 1.0


class Backend(ABC):
    """The arithmetic that one party does alone, on one device: randomness, gates, residues, sealing and the screen."""

    xp: Any  # numpy or cupy
    name: str  # "cpu" or "cuda:N"
    chunk_pairs: int  # the eye pairs in one call of `scores` that suit this device
    lanes: int  # the chunks in flight that keep it busy

    @abstractmethod
    def to_device(self, array: HostArray) -> DeviceArray: ...

    @abstractmethod
    def to_host(self, array: DeviceArray) -> HostArray: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work that this thread has queued."""

    @abstractmethod
    def lane(self) -> AbstractContextManager[None]:
        """Wraps a thread's work, which may then overlap with other threads' and is complete on exit."""

    def background(self) -> AbstractContextManager[None]:
        """Like `lane`, for one thread that does light work beside the batches. It takes nothing that a lane needs."""
        return self.lane()

    def join_rows(self, parts: Sequence[AnyKind]) -> AnyKind:
        """Concatenates along the last axis, which may be short but not empty. A single part is returned as it is."""
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, -1)

    # Randomness

    @abstractmethod
    def keystream(self, stream: Stream, words: int) -> DeviceArray:
        """The first `words` uint32 of the stream."""

    @abstractmethod
    def residues(self, stream: Stream, count: int, modulus: int) -> DeviceArray:
        """`count` uint16 below `modulus`: floor(u x modulus / 2^64) for each uint64 u of the stream."""

    # Gates

    @abstractmethod
    def evaluate(self, circuit: Circuit, arrays: Sequence[DeviceArray], streams: Sequence[Stream]) -> list[DeviceArray]:
        """The circuit's outputs. All arrays are uint32 [planes, n]. A stream is read as [strips, its planes, STRIP]."""

    # Arithmetic on uint16 residues

    @abstractmethod
    def combine(self, terms: Sequence[tuple[AnyKind, int]], modulus: int) -> AnyKind:
        """The sum of one to three arrays of one shape, each times its factor."""

    @abstractmethod
    def choose(
        self, words: DeviceArray, x: DeviceArray, if_clear: tuple[int, int], if_set: tuple[int, int], modulus: int
    ) -> DeviceArray:
        """sign x x[i] + addend, where bit i of the flat uint32 `words` chooses the (sign +-1, addend 0 or 1)."""

    @abstractmethod
    def scale(self, x: DeviceArray, eyes: Indices, order: Indices, factors: HostArray, out: DeviceArray) -> None:
        """Eye i of `out` becomes x[eyes[i], order] times `factors`. An eye is [width, rows], modulo PRIME[width]."""

    # The next two are written for any `xp`, and a backend may fuse them. Float64 holds each of their sums exactly.

    def transform(self, parts: Sequence[DeviceArray], roots: Indices, out: DeviceArray) -> None:
        """out[eye, f] = the sum over c of roots[f c % width] x rows[eye, c], modulo PRIME[width].

        The rows are the `parts`, each [eyes, width, some rows], side by side. `roots` is field.powers(width).
        """
        xp, width = self.xp, len(roots)
        index = xp.arange(width)
        matrix = self.to_device(roots.astype(np.float64))[index[:, None] * index % width]
        out[...] = (matrix @ xp.concatenate(parts, 2).astype(np.float64)).astype(np.int64) % PRIME[width]

    def correlate(self, x: DeviceArray, y: DeviceArray, pairs: Indices, shifts: range) -> DeviceArray:
        """[shift, k]: the dot product of x[pairs[0, k]], rolled by the shift, and y[pairs[1, k]], modulo PRIME[width].

        x and y are [eyes, width, rows], and roll along the width.
        """
        xp, width, rows = self.xp, x.shape[1], self.to_device(pairs)
        column = xp.arange(width)
        source = (column - self.to_device(np.array(shifts))[:, None]) % width
        out = xp.empty((pairs.shape[1], len(shifts)), np.uint16)
        for start in range(0, pairs.shape[1], _BLOCK_EYES):
            block = slice(start, start + _BLOCK_EYES)
            dots = x[rows[0, block]].astype(np.float64) @ y[rows[1, block]].astype(np.float64).transpose(0, 2, 1)
            out[block] = dots[:, source, column].sum(2).astype(np.int64) % PRIME[width]
        return cast(DeviceArray, xp.ascontiguousarray(out.T))

    # Sealing: ChaCha20-Poly1305 of RFC 8439, without associated data

    @abstractmethod
    def seal(self, stream: Stream, data: DeviceArray) -> DeviceArray:
        """uint8 [n] to the ciphertext and its tag, uint8 [n + TAG_BYTES]."""

    @abstractmethod
    def unseal(self, stream: Stream, sealed: DeviceArray, verified: DeviceArray) -> DeviceArray:
        """The data. Adds one to `verified`, uint32 [1], if the tag is right. Does not wait for the device."""

    def evaluate_sealed(
        self, circuit: Circuit, arrays: Sequence[Any], streams: Sequence[Stream], seals: Sequence[Stream]
    ) -> Evaluated:
        """Evaluates a circuit whose received arrays are `Sealed`, and seals those that it sends, each with its stream.

        A backend may do all three in one pass.
        """
        plain = list(arrays)
        for array, _ in circuit.received:
            stream, data, verified, shape = arrays[array]
            plain[array] = self.unseal(stream, data, verified).view(np.uint32).reshape(shape)
        outputs: list[Any] = self.evaluate(circuit, plain, streams)
        messages = [
            self.seal(stream, outputs[message.array].reshape(-1).view(np.uint8))
            for message, stream in zip(circuit.sent, seals, strict=True)
        ]
        for held, described in ((plain, circuit.received), (outputs, circuit.sent)):
            for array, kept in described:
                if not kept:
                    held[array] = None
        return Evaluated(plain, outputs, messages)

    # The screen

    @abstractmethod
    def table(self, width: int, eyes: int) -> Table: ...

    @abstractmethod
    def scratch_table(self, width: int, eyes: int, slots: int) -> Table:
        """So many reserved slots for one batch's people, which can be had even when the database fills the memory."""

    @abstractmethod
    def capacity(self, table: Table) -> int:
        """How many slots the table could hold in all, given the memory that is free now."""

    @abstractmethod
    def prepare(self, probes: DeviceArray, addends: DeviceArray, bits: int) -> Any:
        """The queries in the form that `scores` reads, for scores rounded to `bits` bits, one of SCORE_BITS.

        `probes` is uint16 [queries, eyes, width, SPECTRUM_ROWS] and `addends` is uint16 [queries, eyes]. Both are
        residues on the device.
        """

    @abstractmethod
    def scores(self, probes: Any, table: Table, first: int, tiles: int, dither: tuple[Stream, Stream]) -> DeviceArray:
        """This party's rounded share of every score against slots `first` (a multiple of TILE) onwards.

        Returns uint32 [bits, 31 shifts, eyes, queries, tiles]. Bit j of a word in plane k is bit k of y
        for slot first + TILE x tile + j, where, with p = PRIME[width] and `inverse` from compute.field,

            dots  = sum over f of inverse[f, shift] x dot(probe[query, eye, f], slot[eye, f])
            score = (addend[query, eye] + dots) mod p
            noise = (dither[0] - dither[1]) << max(0, 8 - bits)
            y     = (((score << 16) // p + noise) mod 2^16) >> (16 - bits)

        Each dither stream is read as bytes [eyes, queries, tiles, 32 shifts, TILE]; the last shift is unused.
        Slots past the reserved end, up to a whole tile, are zero.
        """


def rows_of(backend: Backend, array: AnyKind, rows: Indices) -> AnyKind:
    """Those rows, which ascend, of a device array; without a copy if that is all of them."""
    return array if len(rows) == len(array) else array[backend.to_device(rows)]
