"""Arithmetic on residues against plain integers: the CPU's fused kernels, and the generic code that a GPU runs."""

from functools import partial

import numpy as np
import pytest

from iris_mpc.compute.backend import PRIME, SPECTRUM_ROWS, Backend
from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.compute.field import powers
from iris_mpc.iris.settings import SHIFTS
from tests.support.sessions import noise
from tests.support.transform import forward

pytestmark = pytest.mark.parametrize("width", PRIME)


either_code = pytest.mark.parametrize("generic", [True, False])


def method(name, generic):
    return partial(getattr(Backend, name), CpuBackend()) if generic else getattr(CpuBackend(), name)


def eyes(width, rows):
    """Random residues, the largest, and zeros."""
    x = np.random.default_rng(rows).integers(0, PRIME[width], (4, width, rows), np.uint16)
    x[2], x[3] = PRIME[width] - 1, 0
    return x


def test_combine(width):
    p = PRIME[width]
    x = np.arange(p, dtype=np.uint16)
    for factors in [(1,), (-1, -1, -1), (p // 2, 0), (3 * p + 7, -2, 40_000)]:
        terms = list(zip([x, x[::-1].copy(), x], factors, strict=False))
        assert np.array_equal(CpuBackend().combine(terms, p), sum(a.astype(int) * factor for a, factor in terms) % p)


def test_combine_at_every_length_round_a_register(width):
    x, y = eyes(width, 1)[:2, :, 0]
    for length in range(70):
        found = CpuBackend().combine([(x[:length], 12_345), (y[:length], -1)], PRIME[width])
        assert np.array_equal(found, (12_345 * x.astype(int) - y)[:length] % PRIME[width])


@pytest.mark.parametrize("lines", [((-1, 0), (-1, 1)), ((1, 0), (-1, 1)), ((1, 1), (-1, 0))])
def test_choose(width, lines):
    x = eyes(width, 32).ravel()
    words = noise(np.random.default_rng(0), len(x) // 32)
    sign, addend = np.array(lines)[(words[:, None] >> np.arange(32) & 1).ravel()].T
    assert np.array_equal(CpuBackend().choose(words, x, *lines, PRIME[width]), (sign * x + addend) % PRIME[width])


def test_scale(width):
    x, which, order = eyes(width, SPECTRUM_ROWS), np.array([2, 0, 0, 3]), -np.arange(width) % width
    for factors in x[1:3]:
        out = np.empty((2, 2, width, SPECTRUM_ROWS), np.uint16)
        CpuBackend().scale(x, which, order, factors, out)
        assert np.array_equal(out.reshape(x.shape), x[which][:, order].astype(int) * factors % PRIME[width])


@either_code
def test_transform(generic, width):
    parts, out = [eyes(width, 64), eyes(width, 4)], np.empty((4, width, SPECTRUM_ROWS), np.uint16)
    method("transform", generic)(parts, powers(width), out)
    assert np.array_equal(out, forward(width).T @ np.concatenate(parts, 2) % PRIME[width])


@either_code
def test_correlate(generic, width):
    x, pairs = eyes(width, 64), np.array([[0, 1, 2, 3, 0], [1, 0, 2, 1, 0]])
    expected = [(np.roll(x[pairs[0]], shift, 1).astype(int) * x[pairs[1]]).sum((1, 2)) for shift in SHIFTS]
    assert np.array_equal(method("correlate", generic)(x, x, pairs, SHIFTS), np.array(expected) % PRIME[width])
