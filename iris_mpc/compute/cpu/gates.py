"""One party's part of the gates on bit-sliced words, and residues from a keystream."""

import math
from collections.abc import Sequence

import numpy as np

from iris_mpc.compute.backend import Array, Components, Stream
from iris_mpc.compute.cpu import chacha
from iris_mpc.compute.cpu.jit import INT, kernel, reads, writes


def residues(stream: Stream, count: int, modulus: int) -> Array:
    out = rest = np.empty(count, np.uint16)
    for piece in chacha.pieces(stream, 8 * count):
        _scale(piece.view(np.uint64), modulus, rest)
        rest = rest[len(piece) // 8 :]
    return out


def carry_share(a: Components, b: Components, carry: Components, pads: tuple[Stream, Stream]) -> Array:
    parts = (*a, *b, *carry)
    (shape,) = {part.shape for part in parts if part is not None}
    words = np.empty(math.prod(shape), np.uint32)
    zero = np.zeros(len(words), np.uint32) if any(part is None for part in parts) else None
    _majority(*(zero if part is None else part.ravel() for part in parts), words)
    return chacha.padded(pads[0], chacha.padded(pads[1], words.view(np.uint8))).view(np.uint32).reshape(shape)


def add_planes(planes: Array, plus: Sequence[Array | Stream], minus: Sequence[Stream]) -> Array:
    bits, count = planes.shape
    total = np.ascontiguousarray(planes)
    for term, invert in [(term, 0) for term in plus] + [(term, -1) for term in minus]:
        if isinstance(term, Stream):
            stride = -(-count // 16) * 16
            term = chacha.keystream(term, 4 * bits * stride).view(np.uint32).reshape(bits, stride)
        elif term.shape != planes.shape:
            raise ValueError(f"cannot add planes {term.shape} to planes {planes.shape}")
        before, total = total, np.empty((bits, count), np.uint32)
        _add(before, np.ascontiguousarray(term), invert, np.empty(count, np.uint32), total)
    return total if plus or minus else total.copy()


@kernel(reads("uint64", 1), INT, writes("uint16", 1))
def _scale(uniform: Array, modulus: int, out: Array) -> None:
    factor, half, low = np.uint64(np.uint32(modulus)), np.uint64(32), np.uint64(0xFFFFFFFF)
    for i in range(len(uniform)):
        out[i] = (uniform[i] >> half) * factor + ((uniform[i] & low) * factor >> half) >> half


@kernel(*[reads("uint32", 1)] * 6, writes("uint32", 1))
def _majority(a0: Array, a1: Array, b0: Array, b1: Array, c0: Array, c1: Array, out: Array) -> None:
    for i in range(len(out)):
        x0, x1, y0, y1 = a0[i] ^ c0[i], a1[i] ^ c1[i], b0[i] ^ c0[i], b1[i] ^ c1[i]
        out[i] = x0 & (y0 ^ y1) ^ x1 & y0 ^ c0[i]


@kernel(reads("uint32", 2), reads("uint32", 2), INT, writes("uint32", 1), writes("uint32", 2))
def _add(first: Array, second: Array, invert: int, carry: Array, out: Array) -> None:
    """first + second, or with `invert` all ones, first + ~second + 1."""
    for i in range(len(carry)):
        carry[i] = invert
    for bit in range(len(out)):
        for i in range(len(carry)):
            a, b, c = first[bit, i], second[bit, i] ^ invert, carry[i]
            out[bit, i], carry[i] = a ^ b ^ c, a & b | c & (a ^ b)
