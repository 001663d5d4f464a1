"""From an eye's shared bits to Shamir shares of the rows that are correlated along its columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import PRIME, Array
from iris_mpc.mpc.gates import and_gate
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shamir import inject
from iris_mpc.mpc.shares import Bits, concatenate

BLOCK_EYES = 192  # injected at once. It bounds the workspace, and is part of the protocol.
CODE_ROWS = 64
IMAGINARY = 0x55555555  # bit j of a column's word k is row 32k + j, and the even rows are imaginary


class Rows(NamedTuple):
    """Shamir shares on the device, uint16 [eyes, width, rows]."""

    signed: Array  # 64 rows: +1 for a valid 0 bit, -1 for a valid 1 bit, and 0 where masked
    valid: Array  # 64 rows: the mask
    whole: Array  # 32 rows, if asked for: both bits of a cell are valid


def width_of(people: Bits) -> int:
    return int(people.own.shape[-1]) // 8


def mirror_axis(width: int) -> int:
    """Mirroring sends column c to this minus c."""
    return width // 2 - 1


def columns(session: Session, eyes: Bits) -> Bits:
    """Packed eyes on the host, uint8 [..., 2, 8 x width], to uint32 [eyes, 2 (code, mask), width, 2] on the device."""
    xp, width = session.xp, width_of(eyes)

    def turn(packed: NDArray[np.uint8]) -> Array:
        # A byte holds four bits of each of two neighbouring columns, in one of 16 rows.
        halves = session.backend.to_device(np.ascontiguousarray(packed)).reshape(-1, 2, 8, width // 2)
        top, bottom = halves[:, 0], halves[:, 1]
        both = xp.concatenate([top & 0xF0 | bottom >> 4, top << 4 | bottom & 0x0F], 1)
        return xp.ascontiguousarray(both.transpose(0, 2, 1)).view(np.uint32).reshape(-1, 2, width, 2)

    return eyes.map(turn)


def mirror(session: Session, eyes: Bits, which: NDArray[np.bool_]) -> Bits:
    """Columns, with those of the chosen eyes mirrored. Local."""
    to_device, width = session.backend.to_device, eyes.own.shape[2]
    source = to_device((mirror_axis(width) - np.arange(width)) % width)
    inverted = to_device(np.array([IMAGINARY, 0], np.uint32).reshape(2, 1, 1))
    chosen = to_device(which.reshape(-1, 1, 1, 1))
    return eyes.map(lambda words: session.xp.where(chosen, words[:, :, source] ^ inverted, words))


def inject_rows(session: Session, eyes: Bits, *, whole: bool) -> Rows:
    """Columns to rows. Three rounds, and 264 bytes a column, or 332 with `whole`. Opens nothing."""
    xp, (count, _, width, _) = session.xp, eyes.own.shape
    code, mask = (eyes.take(np.s_[:, plane]).map(xp.ravel) for plane in range(2))
    first, second = [code], [mask]
    if whole:
        first.append(mask.map(_imaginary_bits))
        second.append(mask.map(lambda words: _imaginary_bits(words >> 1)))
    products = and_gate(session, concatenate(xp, first), concatenate(xp, second))
    shares = inject(session, concatenate(xp, [mask, products]), PRIME[width])
    size = 2 * count * width * CODE_ROWS
    valid, ones = shares[:size].reshape(2, count, width, CODE_ROWS)
    cells = shares[size:].reshape(count, width, CODE_ROWS // 2) if whole else None
    return Rows(session.backend.combine([(valid, 1), (ones, -2)], PRIME[width]), valid, cells)


def _imaginary_bits(words: Array) -> Array:
    """One word for each two: the even bits of both."""
    return words[0::2] & IMAGINARY | (words[1::2] & IMAGINARY) << 1
