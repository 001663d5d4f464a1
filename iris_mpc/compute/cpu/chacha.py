"""ChaCha20 and Poly1305 from OpenSSL, straight into arrays."""

from collections.abc import Iterator

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from numpy.typing import NDArray

from iris_mpc.compute.backend import TAG_BYTES, Array, Stream

_ZEROS = memoryview(bytes(1 << 20))


def pieces(stream: Stream, size: int, buffer: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """So many bytes of the keystream, a bufferful at a time. Each piece overwrites the one before."""
    cipher = Cipher(ChaCha20(stream.key, bytes(4) + stream.nonce), None).encryptor()
    for start in range(0, size, max(1, len(buffer))):
        piece = buffer[: size - start]
        for at in range(0, len(piece), len(_ZEROS)):
            cipher.update_into(_ZEROS[: len(piece) - at], piece.data[at:])
        yield piece


def keystream(stream: Stream, size: int) -> NDArray[np.uint8]:
    out = np.empty(size, np.uint8)
    return next(pieces(stream, size, out), out)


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
