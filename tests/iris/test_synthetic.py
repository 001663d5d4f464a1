from itertools import pairwise

import numpy as np
import pytest

from iris_mpc import Template
from iris_mpc.iris import rule, synthetic
from iris_mpc.iris.comparison import compare_eyes
from iris_mpc.iris.settings import MatchSettings
from tests.samples import reference_data

SETTINGS = MatchSettings()


def traits(eye):
    code, mask = eye.code, eye.mask
    along_columns = (code != np.roll(code, 1, 1)).mean((0, 1, 3))
    return [*along_columns, (code[1:] != code[:-1]).mean(), mask.mean(), (mask[..., 0] != mask[..., 1]).mean()]


def test_they_resemble_a_real_eye():
    real, rng = Template.coerce(reference_data("open_iris")["templates"]["a"]), np.random.default_rng(0)
    made_up = np.mean([traits(synthetic.eye(rng)) for _ in range(20)], 0)
    assert (abs(made_up - traits(real)) < [0.05, 0.05, 0.1, 0.03, 0.02]).all()


@pytest.mark.parametrize("width", [200, 256])
def test_strangers_are_admitted_and_far_apart(width):
    rng = np.random.default_rng(0)
    eyes = [synthetic.eye(rng, width) for _ in range(500)]
    assert not any(rule.mask_fault(eye, SETTINGS) for eye in eyes)
    assert min(compare_eyes(a, b, SETTINGS).distance for a, b in pairwise(eyes)) > 0.43


def test_a_recapture_has_the_distance_and_shift_asked_for():
    rng = np.random.default_rng(0)
    eye = synthetic.eye(rng)
    again = synthetic.recapture(rng, eye, 0.3, shift=7)
    found = compare_eyes(eye, again, SETTINGS)
    assert (found.distance, found.shift) == (pytest.approx(0.3, abs=0.015), 7)
    assert (again.mask != np.roll(eye.mask, 7, 1)).any() and not rule.mask_fault(again, SETTINGS)
