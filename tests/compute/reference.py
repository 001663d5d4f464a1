"""What every Backend method returns, stated plainly and slowly. All arrays are host arrays."""

import numpy as np

from iris_mpc.compute.backend import PRIME, SCREEN_BITS, TILE
from iris_mpc.compute.field import inverse

COLUMNS = ((0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15))
DIAGONALS = ((0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14))


def keystream(stream, words):
    blocks = -(-words // 16)
    start = np.frombuffer(b"expand 32-byte k" + stream.key + bytes(4) + stream.nonce, "<u4")[:, None].repeat(blocks, 1)
    start[12] = np.arange(blocks)
    x = start.copy()
    for a, b, c, d in (COLUMNS + DIAGONALS) * 10:
        for total, term, mixed, turn in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x[total] += x[term]
            x[mixed] ^= x[total]
            x[mixed] = x[mixed] << turn | x[mixed] >> 32 - turn
    return (x + start).T.ravel()[:words]


def residues(stream, count, modulus):
    return np.array([u * modulus >> 64 for u in keystream(stream, 2 * count).view("<u8").tolist()], np.uint16)


def _filled(*shares):
    zero = next(np.zeros_like(part) for share in shares for part in share if part is not None)
    return [np.stack([zero if part is None else part for part in share]) for share in shares]


def and_share(x, y, pads):
    x, y = _filled(x, y)
    first, second = (keystream(pad, x[0].size).reshape(x[0].shape) for pad in pads)
    return x[0] & y[0] ^ x[0] & y[1] ^ x[1] & y[0] ^ first ^ second


def carry_share(a, b, carry, pads):
    a, b, carry = _filled(a, b, carry)
    return and_share(a ^ carry, b ^ carry, pads) ^ carry[0]


def to_planes(numbers, bits):
    """Integers [..., 32] to uint32 [bits, ...]."""
    return np.stack([((numbers >> k & 1) << np.arange(32)).sum(-1) for k in range(bits)]).astype(np.uint32)


def from_planes(planes):
    return sum((plane[..., None].astype(np.int64) >> np.arange(32) & 1) << k for k, plane in enumerate(planes))


def add_planes(planes, plus=(), minus=()):
    k, n = planes.shape
    stride = -(-n // 16) * 16

    def numbers(term):
        is_array = isinstance(term, np.ndarray)
        return from_planes(term if is_array else keystream(term, k * stride).reshape(k, stride)[:, :n])

    return to_planes(numbers(planes) + sum(map(numbers, plus)) - sum(map(numbers, minus)), k)


def seal(stream, data):
    pad = keystream(stream, 16 + -(-len(data) // 4)).view(np.uint8)
    text = (data ^ pad[64 : 64 + len(data)]).tobytes()
    r = int.from_bytes(pad[:16].tobytes(), "little") & 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF
    message, tag = text + bytes(-len(text) % 16 + 8) + len(text).to_bytes(8, "little"), 0
    for i in range(0, len(message), 16):
        tag = (tag + int.from_bytes(message[i : i + 16] + b"\1", "little")) * r % (2**130 - 5)
    tag += int.from_bytes(pad[16:32].tobytes(), "little")
    return np.frombuffer(text + (tag % 2**128).to_bytes(16, "little"), np.uint8)


def scores(probes, spectra, first, tiles, dither, offset):
    """`probes` is what `prepare` was given, and `spectra` is the table from slot 0; later slots are zero."""
    queries, eyes, width, rows = probes.shape
    p = PRIME[width]
    entries = np.zeros((tiles * TILE, eyes, width, rows))
    present = spectra[first : first + len(entries)]
    entries[: len(present)] = present
    products = probes.astype(float).transpose(1, 2, 0, 3) @ entries.transpose(1, 2, 3, 0) % p  # exact: below 2^53
    score = (products.transpose(0, 2, 3, 1) @ inverse(width).astype(float)).astype(np.int64) % p
    score = score.reshape(eyes, queries, tiles, TILE, 31).swapaxes(3, 4)
    shape = (eyes, queries, tiles, 32, TILE)
    up, down = (keystream(s, np.prod(shape) // 4).view(np.uint8).reshape(shape)[..., :31, :] for s in dither)
    y = ((score << 18) // p + up - down + 128 >> 8) + offset
    return to_planes(y.transpose(3, 0, 1, 2, 4), SCREEN_BITS)
