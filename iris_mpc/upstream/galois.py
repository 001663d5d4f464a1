"""From one party's Galois-ring shares to its additive shares modulo 4. The step is local, and shows it nothing.

A code value is 0 where masked, 1 for a 0 bit and -1 for a 1 bit. Modulo 4, its low bit is therefore the mask and its
high bit the code, and the mask shares are not needed.
"""

import numpy as np

from iris_mpc.errors import ConfigError

WIDTH = 200
CODE_BYTES = 2 * 64 * WIDTH  # one eye's share: a little-endian u16 for each bit
PART_BYTES = 2 * 2 * 8 * WIDTH  # one person's `Job.part`

# For each party, its Lagrange coefficient and then the inverse of upstream's change of basis, modulo 4.
_MATRICES = np.array(
    [
        [[1, 2, 2, 2], [0, 3, 0, 0], [3, 2, 1, 2], [0, 2, 1, 3]],
        [[3, 2, 2, 2], [0, 1, 0, 0], [1, 2, 3, 2], [0, 2, 3, 1]],
        [[1, 0, 0, 0], [2, 1, 0, 0], [1, 2, 1, 0], [0, 2, 1, 1]],
    ],
    np.uint8,
)
_PLACES = np.array([[8, 2], [4, 1]], np.uint8)  # of a bit in its nibble: [real or imaginary, wavelet]


def require_width(width: int) -> None:
    if width != WIDTH:
        raise ConfigError(
            f"worldcoin/iris-mpc's templates are {WIDTH} columns wide, and this cluster's width is {width}"
        )


def to_parts(party: int, codes: bytes) -> bytes:
    """The left and the right code share of each person, to a `Job.part` for each."""
    # [eye, real or imaginary, wavelet, row mod 4, column, row div 4]; the last axis is one element of the ring
    shares = np.frombuffer(codes, "<u2").astype(np.uint8).reshape(-1, 2, 2, 4, WIDTH, 4)
    elements = np.ascontiguousarray(np.moveaxis(shares, -1, 0))
    values = np.einsum("ij,j...->i...", _MATRICES[party], elements)  # wraps modulo 256
    cells = np.stack([values >> 1 & 1, values & 1], 2)  # [row div 4, eye, plane, real or imaginary, wavelet, ...]
    nibbles = np.einsum("bw,depbwmc->epdmc", _PLACES, cells)  # a column of a row is half a byte
    return bytes((nibbles[..., 0::2] * np.uint8(16) + nibbles[..., 1::2]).tobytes())


def blank_part(party: int) -> bytes:
    """A share of what stands for a deleted person: an all-zero code under an all-ones mask."""
    return 2 * (bytes(8 * WIDTH) + b"\xff" * 8 * WIDTH) if party == 0 else bytes(PART_BYTES)
