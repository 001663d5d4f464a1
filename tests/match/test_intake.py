import numpy as np
import pytest

from iris_mpc.match import intake
from iris_mpc.match.admission import inspect_additive
from iris_mpc.match.intake import rerandomise, share
from tests.mpc.parties import agreed, deal, noise, rebuild, run, split


@pytest.mark.parametrize("additive", [[], [0], [1], [0, 1, 1, 0, 0, 0, 1]])
def test_parts_of_either_kind_become_shares_of_the_person(monkeypatch, additive):
    monkeypatch.setattr(intake, "BLOCK_PEOPLE", 2)
    rng, additive = np.random.default_rng(0), np.array(additive, bool)
    plain = noise(rng, (len(additive), 2, 2, 1600), np.uint8)
    parts = split(rng, plain)
    code, mask = np.unpackbits(plain[additive], -1).transpose(2, 0, 1, 3)
    first, second = rng.integers(0, 4, (2, *code.shape), np.uint8)
    for part, value in zip(parts, (first, second, 2 * code + mask - first - second), strict=True):
        part[additive] = np.packbits(np.stack([value >> 1 & 1, value & 1], 2), -1)
    assert np.array_equal(rebuild(run(lambda s: share(s, parts[s.party], additive))), plain)


def test_new_shares_hold_the_same_person_and_do_not_fit_the_old():
    rng = np.random.default_rng(0)
    plain = noise(rng, (3, 2, 2, 2048), np.uint8)
    old = deal(rng, plain)
    new = run(lambda s: rerandomise(s, old[s.party]))
    assert np.array_equal(rebuild(new), plain)
    for i in range(3):
        mixed = old[i].own ^ old[i].prev ^ new[i - 2].own
        assert np.unpackbits(mixed ^ plain).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("width", [200, 256])
def test_one_bit_anywhere_makes_a_person_malformed_or_not_blank(width):
    rng = np.random.default_rng(0)
    bits = np.zeros((97, 2, 2, 64 * width), np.uint8)
    bits[:, :, 1] = 1
    for person in range(1, 97):
        eye, place = person % 2, 32 * rng.choice([0, rng.integers(2 * width), 2 * width - 1]) + person % 32
        bits[person, eye, :, place] = [(1, 0), (0, 0), (1, 1)][person % 3]
    shares = deal(rng, np.packbits(bits, -1))
    malformed, blank = agreed(run(lambda s: inspect_additive(s, shares[s.party])))
    assert np.flatnonzero(malformed).tolist() == list(range(3, 97, 3))
    assert np.flatnonzero(blank).tolist() == [0]
