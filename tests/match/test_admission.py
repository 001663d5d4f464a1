import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from iris_mpc.compute.backend import PRIME
from iris_mpc.compute.field import forward
from iris_mpc.iris import rule, synthetic
from iris_mpc.iris.settings import MatchSettings, exact
from iris_mpc.iris.template import Template
from iris_mpc.match import admission, spectra
from iris_mpc.match.admission import SAME_EYE, admit
from tests.match.people import eye_sets, full_eye, mask_of, packed, query_for, ratios, seeds, widths
from tests.mpc.parties import agreed, deal, run


def faults(people, width, match):
    shares = deal(np.random.default_rng(0), packed(people, width))
    return agreed(run(lambda s: admit(s, shares[s.party], eye_sets(people), match)[1]))


@settings(max_examples=12)
@given(seeds, widths, ratios(0.05, 0.6), ratios(0.5, 1))
def test_masks_one_bit_either_side_of_both_limits(seed, width, min_valid, min_whole):
    rng, match = np.random.default_rng(seed), MatchSettings(min_valid=min_valid, min_whole_cells=min_whole)
    valid = math.ceil(exact(min_valid) * 64 * width)
    more = valid + valid % 2 + 2 * int(rng.integers(100))
    cells = math.ceil(exact(min_whole) * more / 2)
    masks = [(valid + 1, None), (valid, None), (valid - 1, None), (more, cells), (more, cells - 1), (0, None)]
    eyes = [Template(full_eye(rng, width).code, mask_of(rng, width, *mask)) for mask in masks]
    poor = [rule.mask_fault(eye, match) is not None for eye in eyes]
    assert poor[2:] == [True, False, True, True]
    good = full_eye(rng, width)
    people = [person for eye in eyes for person in [(eye, good), (good, eye), (eye, None), (None, eye)]]
    found = faults(people, width, match.model_copy(update={"threshold": 0.01}))
    assert [fault is not None and "mask is too poor" in fault for fault in found] == np.repeat(poor, 4).tolist()
    assert SAME_EYE not in found


@settings(max_examples=6)
@given(seeds, widths, ratios(0.01, 0.375), st.sampled_from([-1, 1]))
def test_two_eyes_are_the_same_exactly_when_they_match(seed, width, threshold, sign):
    rng, match = np.random.default_rng(seed), MatchSettings(threshold=threshold)
    right, joint = full_eye(rng, width), int(rng.integers(32 * width, 64 * width))
    most = math.ceil(exact(threshold) * joint) - 1
    lefts = [query_for(rng, right, *case) for case in [(most, joint, 15 * sign), (most + 1, joint), (0, joint, 16)]]
    assert [rule.eyes_match(left, right, match) for left in lefts] == [True, False, False]
    assert faults([(left, right) for left in lefts], width, match) == [SAME_EYE, None, None]


def test_a_poor_mask_hides_whether_the_eyes_are_the_same():
    rng = np.random.default_rng(0)
    right = full_eye(rng, 200)
    left = query_for(rng, right, 0, 5000)
    assert rule.eyes_match(left, right, MatchSettings())
    (fault,) = faults([(left, right)], 200, MatchSettings())
    assert "at least 50%" in fault and "at least 85%" in fault


def test_nobody():
    assert faults([], 200, MatchSettings()) == []


def test_blocks_keep_each_person_with_their_spectra_and_fault(monkeypatch):
    monkeypatch.setattr(admission, "BLOCK_PEOPLE", 5)
    monkeypatch.setattr(admission, "BLOCK_EYES", 4)
    monkeypatch.setattr(spectra, "BLOCK_EYES", 4)
    rng, width = np.random.default_rng(0), 200
    people = [synthetic.person(rng, width) for _ in range(11)]
    people[4], people[7] = (people[4][0],) * 2, (people[7][1],) * 2
    shares = deal(rng, packed(people, width))

    def body(session):
        mine = shares[session.party]
        admitted, found = admit(session, mine, eye_sets(people), MatchSettings())
        return found, admitted, spectra.convert(session, mine), spectra.convert(session, mine, 1)

    found, *converted = zip(*run(body), strict=True)
    assert agreed(found) == [SAME_EYE if i in (4, 7) else None for i in range(11)]
    code, mask = (np.array([[getattr(eye, name) for eye in person] for person in people]) for name in ("code", "mask"))
    signed, whole = (mask * (1 - 2 * code)).sum((2, 4, 5)), mask.all(-1).sum((2, 4))
    for first, second, _ in converted:
        opened = 2 * first.astype(int) - second
        for rows, column_sums in ((opened[..., :64], signed), (opened[..., 64:], whole)):
            expected = column_sums[:, : first.shape[1]] @ forward(width)
            assert not ((rows.sum(-1) - expected) % PRIME[width]).any()
