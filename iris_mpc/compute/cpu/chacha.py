"""ChaCha20 and Poly1305 from OpenSSL, straight into arrays."""

from collections.abc import Iterator

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from numpy.typing import NDArray

from iris_mpc.compute.backend import TAG_BYTES, Array, Stream

_ZEROS = memoryview(bytes(1 << 20))
_PIECE_BYTES = 1 << 19


def _cipher(stream: Stream) -> CipherContext:
    return Cipher(ChaCha20(stream.key, bytes(4) + stream.nonce), None).encryptor()


def keystream(stream: Stream, size: int) -> NDArray[np.uint8]:
    out, cipher = np.empty(size, np.uint8), _cipher(stream)
    for start in range(0, size, len(_ZEROS)):
        cipher.update_into(_ZEROS[: size - start], out.data[start:])
    return out


def pieces(stream: Stream, size: int) -> Iterator[NDArray[np.uint8]]:
    """The keystream in pieces that stay in the cache. Each overwrites the one before."""
    buffer, cipher = np.empty(min(size, _PIECE_BYTES), np.uint8), _cipher(stream)
    for start in range(0, size, _PIECE_BYTES):
        piece = buffer[: size - start]
        cipher.update_into(_ZEROS[: len(piece)], piece.data)
        yield piece


def padded(stream: Stream, data: Array) -> NDArray[np.uint8]:
    """Bytes XOR the stream."""
    out = np.empty(len(data), np.uint8)
    _cipher(stream).update_into(data.data, out.data)
    return out


def seal(stream: Stream, data: Array) -> NDArray[np.uint8]:
    sealed = np.empty(len(data) + TAG_BYTES, np.uint8)
    ChaCha20Poly1305(stream.key).encrypt_into(stream.nonce, data.data, None, sealed.data)
    return sealed


def unseal(stream: Stream, sealed: Array) -> tuple[NDArray[np.uint8], np.bool_]:
    data = np.empty(len(sealed) - TAG_BYTES, np.uint8)
    try:
        ChaCha20Poly1305(stream.key).decrypt_into(stream.nonce, sealed.data, None, data.data)
    except InvalidTag:
        return np.zeros_like(data), np.True_
    return data, np.False_
