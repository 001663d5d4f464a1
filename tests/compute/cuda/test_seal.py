import itertools

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from tests.compute.cuda.inputs import cpu, shifted, stream

SPAN = 1 << 16  # bytes that one block of threads sums


def assert_seals(cuda, key, data, skip=0):
    expected = ChaCha20Poly1305(key.key).encrypt(key.nonce, data, None)
    sealed = cuda.seal(key, shifted(cuda, np.frombuffer(data, np.uint8), skip))
    assert cuda.to_host(sealed).tobytes() == expected
    opened, wrong = cuda.unseal(key, shifted(cuda, np.frombuffer(expected, np.uint8), skip))
    assert cuda.to_host(opened).tobytes() == data
    assert not wrong


def key_and_pad(key, size):
    pad = cpu.keystream(key, 16 + size // 4).tobytes()
    return int.from_bytes(pad[:16], "little") & 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF, np.frombuffer(pad[64:], np.uint8)


@pytest.mark.parametrize("skip", [0, 1, 4])
def test_sealing_is_that_of_the_rfc(cuda, skip):
    edges = [edge + step for edge in (2048, 8192, SPAN, 3 * SPAN) for step in (-1, 0, 64, 81)]
    for size in [*range(131), *edges]:
        assert_seals(cuda, stream(size), np.random.default_rng(size).bytes(size), skip)


def test_more_spans_than_threads(cuda):
    assert_seals(cuda, stream(0), np.random.default_rng(0).bytes(129 * SPAN + 7))


def test_the_largest_limbs_carry(cuda):
    for seed in range(4):
        _, pad = key_and_pad(stream(seed), SPAN + 64)
        assert_seals(cuda, stream(seed), (~pad).tobytes())


@pytest.mark.parametrize("residue", [-2, -1, 0, 1, 4, 5])
def test_sums_beside_the_modulus_are_fully_reduced(cuda, residue):
    p = 2**130 - 5
    for seed in itertools.count():
        r, pad = key_and_pad(stream(seed), 16)
        block = ((residue * pow(r, -1, p) - (2**128 + (16 << 64))) * pow(r, -1, p) - 2**128) % p
        if block < 2**128:
            break
    assert_seals(cuda, stream(seed), (np.frombuffer(block.to_bytes(16, "little"), np.uint8) ^ pad).tobytes())


def test_any_change_is_noticed(cuda):
    size = SPAN + 100
    sealed = cpu.seal(stream(0), np.zeros(size, np.uint8))
    for place in (0, 63, 64, SPAN - 1, SPAN + 63, SPAN + 64, size - 1, *range(size, size + 16)):
        changed = sealed.copy()
        changed[place] ^= 1 << place % 8
        assert cuda.unseal(stream(0), cuda.to_device(changed))[1]
    assert cuda.unseal(stream(0), cuda.to_device(sealed[1:]))[1]
    assert cuda.unseal(stream(1), cuda.to_device(sealed))[1]
    with pytest.raises(ValueError, match="too few"):
        cuda.unseal(stream(0), cuda.to_device(sealed[:15]))
