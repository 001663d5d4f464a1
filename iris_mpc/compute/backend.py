"""What a backend computes for one party. Every backend gives the same bytes from the same keys.

Arrays are C-contiguous and live on the backend's device. Methods may be called from several threads at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # numpy.ndarray or cupy.ndarray
Components: TypeAlias = tuple[Array | None, Array | None]  # (own, previous) words of shared bits; None is zero

PRIME = {200: 64601, 256: 64513}  # the largest 16-bit prime that is 1 modulo the width
ROWS = 96  # of one eye's spectrum: 64 of code and 32 of whole cells
TILE = 32  # entries whose bits share a word
SCREEN_BITS = 10
TAG_BYTES = 16


class Stream(NamedTuple):
    """The ChaCha20 keystream of RFC 8439 from block 0, read as little-endian words."""

    key: bytes
    nonce: bytes

    def __repr__(self) -> str:
        return f"Stream(nonce={self.nonce.hex()})"


class Table(ABC):
    """Spectra in numbered slots, in the layout that the backend screens fastest. Unwritten slots are zero."""

    width: int
    eyes: int

    @abstractmethod
    def reserve(self, slots: int) -> None:
        """Makes room for slots 0 to `slots` - 1 without moving what is there. Raises MemoryError."""

    @abstractmethod
    def write(self, slots: NDArray[np.int64], spectra: Array) -> None:
        """Stores uint16 residues [len(slots), eyes, width, ROWS] in distinct, reserved slots."""

    @abstractmethod
    def read(self, slots: NDArray[np.int64]) -> Array:
        """The inverse of `write`."""

    @property
    @abstractmethod
    def resident_share(self) -> float:
        """How much of the table is on the device. The rest is streamed from host memory by `scores`."""


class Backend(ABC):
    xp: Any  # numpy or cupy
    name: str  # "cpu" or "cuda:N"
    chunk_pairs: int  # the eye pairs in one call of `scores` that suit this device
    lanes: int  # the chunks in flight that keep it busy

    @abstractmethod
    def to_device(self, array: NDArray[Any]) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work that this thread has queued."""

    @abstractmethod
    def lane(self) -> AbstractContextManager[None]:
        """Wraps a thread's work, which may then overlap with other threads' and is complete on exit."""

    # Randomness

    @abstractmethod
    def keystream(self, stream: Stream, words: int) -> Array:
        """The first `words` uint32 of the stream."""

    @abstractmethod
    def residues(self, stream: Stream, count: int, modulus: int) -> Array:
        """`count` uint16 below `modulus`: floor(u x modulus / 2^64) for each uint64 u of the stream."""

    # Gates, on uint32 words of any one shape. A stream pads word i of the flattened array with its word i.

    @abstractmethod
    def and_share(self, x: Components, y: Components, pads: tuple[Stream, Stream]) -> Array:
        """x0 & y0 ^ x0 & y1 ^ x1 & y0 ^ both pads: this party's component of x AND y."""

    @abstractmethod
    def carry_share(self, a: Components, b: Components, carry: Components, pads: tuple[Stream, Stream]) -> Array:
        """and_share(a ^ carry, b ^ carry) ^ carry0: this party's component of the majority of the three."""

    @abstractmethod
    def add_planes(self, planes: Array, plus: Sequence[Array | Stream] = (), minus: Sequence[Stream] = ()) -> Array:
        """Bit-sliced planes + sum(plus) - sum(minus) modulo 2^k, for at most two terms in all.

        Planes are uint32 [k, n], lowest bit first. A stream's plane i starts at its block i x ceil(n / 16).
        """

    # Sealing: ChaCha20-Poly1305 of RFC 8439, without associated data

    @abstractmethod
    def seal(self, stream: Stream, data: Array) -> Array:
        """uint8 [n] to the ciphertext and its tag, uint8 [n + TAG_BYTES]."""

    @abstractmethod
    def unseal(self, stream: Stream, sealed: Array) -> tuple[Array, Array]:
        """The data, and a device bool that is true if the tag is wrong. Does not wait for the device."""

    # The screen

    @abstractmethod
    def table(self, width: int, eyes: int) -> Table: ...

    @abstractmethod
    def capacity(self, table: Table) -> int:
        """How many slots the table could hold in all, given the memory that is free now."""

    @abstractmethod
    def prepare(self, probes: Array) -> Any:
        """uint16 residues [queries, eyes, width, ROWS], in the form that `scores` reads."""

    @abstractmethod
    def scores(
        self, probes: Any, table: Table, first: int, tiles: int, dither: tuple[Stream, Stream], offset: int
    ) -> Array:
        """This party's rounded share of every score against slots `first` (a multiple of TILE) onwards.

        Returns uint32 [SCREEN_BITS, 31 shifts, eyes, queries, tiles]. Bit j of a word in plane k is bit k of y
        for slot first + TILE x tile + j, where, with p = PRIME[width] and `inverse` from compute.field,

            score = sum over f of inverse[f, shift] x dot(probe[query, eye, f], slot[eye, f])  mod p
            y     = ((score << 18) // p + dither[0] - dither[1] + 128 >> 8) + offset  mod 2^SCREEN_BITS

        Each dither stream is read as bytes [eyes, queries, tiles, 32 shifts, TILE]; the last shift is unused.
        Slots past the reserved end, up to a whole tile, are zero.
        """
