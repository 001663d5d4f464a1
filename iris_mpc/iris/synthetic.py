"""Made-up people for trials, tests and benchmarks. The generator is seeded: nothing here is a secret."""

import numpy as np
from numpy.typing import NDArray

from iris_mpc.iris.template import ROWS, Template

VERSION = "v0.1"
_MAX_STEPS = np.array([92, 230], np.float32)  # from one column to the next, for the coarse and the fine wavelet


def eye(rng: np.random.Generator, width: int = 256) -> Template:
    """A stranger's eye, which passes the default mask check."""
    return Template(_code(rng, width), _mask(rng, width), VERSION)


def person(rng: np.random.Generator, width: int = 256) -> tuple[Template, Template]:
    """A stranger's left and right eye."""
    return eye(rng, width), eye(rng, width)


def recapture(
    rng: np.random.Generator, template: Template, distance: float = 0.2, shift: int | None = None
) -> Template:
    """The same eye on another day: about `distance` of its bits flipped, new eyelids, and rolled by `shift` columns.

    The default shift is a random one within 8 columns.
    """
    if shift is None:
        shift = int(rng.integers(-8, 9))
    code = template.code
    code ^= rng.random(code.shape, np.float32) < distance
    return Template(np.roll(code, shift, 1), np.roll(_mask(rng, template.width), shift, 1), template.version)


def _code(rng: np.random.Generator, width: int) -> NDArray[np.bool_]:
    """The quadrant of each wavelet's phase, which drifts along the columns and is alike in neighbouring rows."""
    noise = _bytes(rng, width)  # angles are in 256ths of a turn
    unevenness = np.square(np.square(noise[: ROWS // 2] / np.float32(256)))  # mostly small steps, and a few leaps
    steps = (unevenness * np.tile(_MAX_STEPS, width)).astype(np.uint8).reshape(-1, width, 2)
    steps[:, 0] = rng.integers(0, 256, (ROWS // 2, 2), np.uint8)
    phase = steps.cumsum(1, np.uint8).repeat(2, 0)
    phase[1::2] += noise[ROWS // 2 :].reshape(-1, width, 2) >> 3
    return np.stack([phase >= 128, phase + 64 >= 128], -1)


def _mask(rng: np.random.Generator, width: int) -> NDArray[np.bool_]:
    """Two eyelids over the outer rows, and scattered cells of which only one bit is valid."""
    angle = np.arange(width) * (2 * np.pi / width) + rng.uniform(-0.2, 0.2)
    upper, lower = rng.uniform(5, 12), rng.uniform(2, 8)  # in rows, at the deepest point
    covered = np.where(np.sin(angle) > 0, upper, lower) * np.sin(angle) ** 2
    visible = (np.arange(ROWS)[:, None] < ROWS - covered.round()).repeat(2, 1)
    noise = _bytes(rng, width)
    return np.stack([visible & (noise >= 15), visible & (noise < 256 - 15)], -1).reshape(ROWS, width, 2, 2)


def _bytes(rng: np.random.Generator, width: int) -> NDArray[np.uint8]:
    """One random byte for each cell: [row, column and wavelet]."""
    return rng.bit_generator.random_raw(ROWS * width // 4).view(np.uint8).reshape(ROWS, 2 * width)
