"""Openings: the only steps in which the parties learn anything. No party can lie in one."""

from functools import partial

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from iris_mpc.compute import DeviceArray
from iris_mpc.mpc.gates import reshare
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits, DeviceBits, HostBits, pack

_HASH_WORDS = 4
_TESTS = 64  # of a group. Each overlooks its ones with a chance of a half.


def open_bits(session: Session, x: DeviceBits, wanted: DeviceArray) -> NDArray[np.uint32]:
    """Opens to the host the bits of x that the public words `wanted` select. The rest read zero.

    Two rounds, of which the first confirms all earlier traffic, and two bits a bit.
    """
    to_host = session.backend.to_host
    selected = to_host(wanted)
    session.confirm(selected)
    return session.reveal(x.map(lambda words: to_host(words) & selected))


def open_any(session: Session, groups: HostBits, coin: bytes) -> NDArray[np.bool_]:
    """Opens, for each row of uint32 [n, words], whether any of its bits is set, and nothing else about it.

    Two rounds and 24 bytes a row, however long it is. `coin` is from the `Session.confirm` that must have come since
    the rows were made. A row that has a bit set reads as empty with a chance of about 2^-64.

    Each row is hashed by a linear function, and multiplied by a random matrix of its own, which no party knows. What is
    opened is then zero for an empty row, and uniformly random for any other.
    """
    backend, x = session.backend, groups.map(lambda words: _shortened(words, coin))
    count, words = x.own.shape
    own, prev = (
        backend.to_host(backend.keystream(stream, words * count * _TESTS)).reshape(words, count, _TESTS)
        for stream in session.streams("any")
    )
    products = own & (x.own ^ x.prev).T[..., None] ^ prev & x.own.T[..., None]
    part = pack(np, np.bitwise_count(np.bitwise_xor.reduce(products)) & 1)
    tests = reshare(session, backend.to_device(part))
    return np.asarray(session.reveal(tests.map(backend.to_host)).any(1))


def toss(session: Session) -> bytes:
    """A random key that all three get, and that none can bias. One round.

    No party knows it until an honest one has come this far. So it is fair to all that an earlier `confirm` has fixed.
    """
    backend = session.backend
    parts = (backend.to_host(backend.keystream(stream, _HASH_WORDS)) for stream in session.streams("toss"))
    return session.reveal(Bits(*parts)).tobytes()


def _shortened(rows: NDArray[np.uint32], key: bytes) -> NDArray[np.uint32]:
    """GHASH of each row, which is linear: so the hashes of a row's three components are shares of the row's hash.

    It is the difference between two GCM tags under one nonce. Nothing is encrypted, and the key is no secret.
    """
    if rows.shape[1] <= _HASH_WORDS:
        return rows
    size, tag = rows[0].nbytes, partial(AESGCM(key).encrypt, bytes(12), b"")
    data = np.ascontiguousarray(rows).data.cast("B")
    tags = b"".join([tag(bytes(size)), *(tag(data[start : start + size]) for start in range(0, len(data), size))])
    words = np.frombuffer(tags, np.uint32).reshape(-1, _HASH_WORDS)
    hashes: NDArray[np.uint32] = words[1:] ^ words[0]
    return hashes
