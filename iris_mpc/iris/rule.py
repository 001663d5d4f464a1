"""The match rule in the clear, exactly, in integers. The parties compute the same answers on shares."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from iris_mpc.errors import TemplateError
from iris_mpc.iris.settings import SHIFTS, MatchSettings, exact
from iris_mpc.iris.template import COLUMN_BYTES, Template

Eyes = tuple[Template | None, Template | None]
"""Left, then right. None is a missing eye."""


def counts(query: Template, entry: Template) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The differing bits and the jointly valid bits, for each of SHIFTS by which the query's columns are rolled."""
    if query.width != entry.width:
        raise TemplateError(f"templates of widths {query.width} and {entry.width} cannot be compared")
    code, mask = query.columns.take(_rolls(query.width), axis=1)
    mask &= entry.columns[1]
    code ^= entry.columns[0]
    code &= mask
    return np.bitwise_count(code).sum(1, np.int64), np.bitwise_count(mask).sum(1, np.int64)


def min_joint_bits(width: int, settings: MatchSettings) -> int:
    """The smallest overlap at which a shift counts."""
    numerator, denominator = _ratio(settings.min_overlap)
    return -(-8 * COLUMN_BYTES * width * numerator // denominator)


def eyes_match(query: Template, entry: Template, settings: MatchSettings) -> bool:
    """Whether, at some shift, the eyes overlap enough and fewer than `threshold` of those bits differ."""
    differing, joint = counts(query, entry)
    numerator, denominator = _ratio(settings.threshold)
    close = differing * denominator < joint * numerator
    return bool((close & (joint >= min_joint_bits(query.width, settings))).any())


def people_match(
    query: Eyes, entry: Eyes, settings: MatchSettings, mirrored: bool = False, either: bool = False
) -> bool:
    """Whether every eye that both have matches, or with `either` some eye does. False with no eye in common."""
    if mirrored:
        query = mirror_image(query)
    pairs = [(ours, theirs) for ours, theirs in zip(query, entry, strict=True) if ours and theirs]
    matches = (eyes_match(ours, theirs, settings) for ours, theirs in pairs)
    return any(matches) if either else bool(pairs) and all(matches)


def mirror_image(eyes: Eyes) -> Eyes:
    """A person as seen in a mirror: each eye is mirrored, and the two change places."""
    left, right = (eye.mirrored() if eye else None for eye in eyes)
    return right, left


def mask_fault(template: Template, settings: MatchSettings) -> str | None:
    """Why the parties would refuse this eye's mask, or None."""
    mask = template.packed()[1]
    bits, valid = 8 * mask.size, int(np.bitwise_count(mask).sum())
    in_whole_cells = 2 * int(np.bitwise_count(mask & mask >> 1 & 0x55).sum())
    if _below(valid, bits, settings.min_valid):
        return f"the mask has only {_percent(valid, bits)} of its bits valid; {100 * settings.min_valid:g}% are needed"
    if _below(in_whole_cells, valid, settings.min_whole_cells):
        return (
            f"the mask has only {_percent(in_whole_cells, valid)} of its valid bits in wholly valid cells; "
            f"{100 * settings.min_whole_cells:g}% are needed"
        )
    return None


def _below(part: int, whole: int, ratio: float) -> bool:
    numerator, denominator = _ratio(ratio)
    return part * denominator < whole * numerator


def _percent(part: int, whole: int) -> str:
    """Rounded down, so that a near miss never reads as enough."""
    return f"{1000 * part // whole / 10:g}%"


@cache
def _ratio(ratio: float) -> tuple[int, int]:
    return exact(ratio).as_integer_ratio()


@cache
def _rolls(width: int) -> NDArray[np.intp]:
    """[shift, column]: the column that lands there."""
    return np.stack([np.roll(np.arange(width), shift) for shift in SHIFTS])
