"""Replicated shares of bits, and all that is done to them without a word to a peer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from iris_mpc.compute.backend import Array

WORD = 32


class Bits(NamedTuple):
    """Bits that are the XOR of three components, packed in unsigned integers. Party i holds components i and i - 1.

    Three is odd, so NOT, and XOR, AND or OR with a public value, are the same operation on every component.
    """

    own: Array
    prev: Array

    def map(self, function: Callable[[Array], Array]) -> "Bits":
        """Applies to both components a function that moves bits about or combines them with public ones."""
        return Bits(function(self.own), function(self.prev))

    def take(self, indices: Any) -> "Bits":
        """Indexes both components."""
        return Bits(self.own[indices], self.prev[indices])

    def __xor__(self, other: "Bits") -> "Bits":
        return Bits(self.own ^ other.own, self.prev ^ other.prev)

    def __invert__(self) -> "Bits":
        return Bits(~self.own, ~self.prev)

    def __repr__(self) -> str:
        return f"Bits(shape={self.own.shape})"


def concatenate(xp: Any, parts: Sequence[Bits], axis: int = 0) -> Bits:
    if len(parts) == 1:
        return parts[0]
    return Bits(xp.concatenate([part.own for part in parts], axis), xp.concatenate([part.prev for part in parts], axis))


def stack(xp: Any, parts: Sequence[Bits]) -> Bits:
    return concatenate(xp, [part.take(None) for part in parts])


def pack(xp: Any, bits: Array) -> Array:
    """Zeros and ones [..., n] as uint32 [..., ceil(n / 32)], lowest bit first, padded with zeros."""
    *shape, count = bits.shape
    words = -(-count // WORD)
    padded = xp.zeros((*shape, words * WORD), np.uint8)
    padded[..., :count] = bits
    return xp.packbits(padded.reshape(-1), bitorder="little").view(np.uint32).reshape(*shape, words)


def unpack(xp: Any, words: Array, count: int | None = None) -> Array:
    """The inverse of `pack`: uint8 [..., count]."""
    bits = xp.unpackbits(xp.ascontiguousarray(words).reshape(-1).view(np.uint8), bitorder="little")
    return bits.reshape(*words.shape[:-1], words.shape[-1] * WORD)[..., :count]
