import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.compute.cuda.inputs import PADS, cpu, shifted, stream

SIZES = (0, 1, 15, 16, 17, 2048, 2049, 5003)


def words(seed, *shape):
    return np.random.default_rng(seed).integers(0, 2**32, shape, np.uint32)


def test_keystreams_and_residues(cuda):
    for size in SIZES:
        assert_array_equal(cuda.to_host(cuda.keystream(PADS[0], size)), cpu.keystream(PADS[0], size), strict=True)
        for modulus in (2, 64513, 64601, 65535):
            found = cuda.to_host(cuda.residues(PADS[1], size, modulus))
            assert_array_equal(found, cpu.residues(PADS[1], size, modulus), strict=True)


@pytest.mark.parametrize("skip", [0, 1, 2])
def test_gates_at_every_size_and_alignment(cuda, skip):
    for shape in [(size,) for size in SIZES] + [(3, 5, 7)]:
        host = [words(seed, *shape) for seed in range(6)]
        a0, a1, b0, b1, c0, c1 = (shifted(cuda, array, skip * i) for i, array in enumerate(host))
        expected = cpu.carry_share(host[:2], host[2:4], host[4:], PADS)
        assert_array_equal(cuda.to_host(cuda.carry_share((a0, a1), (b0, b1), (c0, c1), PADS)), expected, strict=True)
        expected = cpu.and_share(host[:2], host[2:4], PADS)
        assert_array_equal(cuda.to_host(cuda.and_share((a0, a1), (b0, b1), PADS)), expected, strict=True)


def test_any_components_may_be_absent(cuda):
    for present in list(itertools.product((False, True), repeat=6))[1:]:
        host = [words(seed, 37) if here else None for seed, here in enumerate(present)]
        parts = [None if array is None else cuda.to_device(array) for array in host]
        found = cuda.carry_share(parts[:2], parts[2:4], parts[4:], PADS)
        assert_array_equal(cuda.to_host(found), cpu.carry_share(host[:2], host[2:4], host[4:], PADS))


def test_a_strided_operand_is_read_by_its_strides(cuda):
    host = words(0, 40, 2)
    x = cuda.to_device(host)
    expected = cpu.and_share((host[:, 0].copy(), None), (host[:, 1].copy(), None), PADS)
    assert_array_equal(cuda.to_host(cuda.and_share((x[:, 0], None), (x[:, 1], None), PADS)), expected)


@pytest.mark.parametrize("shape", [(1, 1), (10, 0), (10, 16), (10, 2051), (32, 50)])
def test_add_planes(cuda, shape):
    planes, first, second = (words(seed, *shape) for seed in range(3))
    cases = [([], []), ([first], []), ([first, second], []), (PADS, []), ([], PADS), ([], PADS[:1])]
    for plus, minus in [*cases, ([first], PADS[:1]), ([stream(3), second], []), ([stream(3)], PADS[1:])]:
        terms = [shifted(cuda, term, 3) if isinstance(term, np.ndarray) else term for term in plus]
        found = cuda.add_planes(cuda.to_device(planes), terms, minus)
        assert_array_equal(cuda.to_host(found), cpu.add_planes(planes, plus, minus), strict=True)


def test_wrong_operands_never_reach_a_kernel(cuda):
    x = cuda.to_device(words(0, 4, 8))
    with pytest.raises(TypeError, match="on the GPU"):
        cuda.and_share((x, words(0, 4, 8)), (x, x), PADS)
    with pytest.raises(ValueError, match=r"\(4, 8\), not uint32 \(3, 8\)"):
        cuda.and_share((x, x), (x, x[:3]), PADS)
    with pytest.raises(ValueError, match="not uint16"):
        cuda.add_planes(x, [x.astype(np.uint16)])
    with pytest.raises(ValueError, match="at most two"):
        cuda.add_planes(x, [x], PADS)
    with pytest.raises(ValueError, match="at least one"):
        cuda.and_share((None, None), (None, None), PADS)
    with pytest.raises(ValueError, match="16 bits"):
        cuda.residues(PADS[0], 1, 65537)
