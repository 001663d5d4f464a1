"""The settings that decide answers. They are equal at all three parties."""

from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

WIDTHS = (200, 256)
MAX_SHIFT = 15
SHIFTS = range(-MAX_SHIFT, MAX_SHIFT + 1)

# Which eyes a record has, as a bit set. Eye 0 is the left one.
LEFT, RIGHT, BOTH = 1, 2, 3


def exact(ratio: float) -> Fraction:
    """The decimal that was written, rather than the nearest binary float."""
    return Fraction(str(ratio))


def _four_decimals(ratio: float) -> float:
    if (exact(ratio) * 10_000).denominator != 1:
        raise ValueError("must have at most four decimals")
    return ratio


Ratio = Annotated[float, Field(gt=0, le=1), AfterValidator(_four_decimals)]


class Section(BaseModel):
    """A table of a settings file: immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True)


class MatchSettings(Section):
    threshold: Annotated[Ratio, Field(le=0.375)] = 0.345
    """Two eyes match when, at some shift, fewer than this share of their jointly valid bits differ."""
    min_overlap: Ratio = 0.25
    """A shift counts only if at least this share of all bits is valid in both masks."""
    mirror: bool = True
    """Also compare the mirror image of each query, with its eyes swapped."""
    min_valid: Ratio = 0.5
    """An eye is refused unless this share of its bits is valid."""
    min_whole_cells: Ratio = 0.85
    """An eye is refused unless this share of its valid bits lies in cells whose two bits are both valid."""
    one_eye: bool = False
    """Accept people with one usable eye."""
    lookback: int = Field(default=0, ge=0, le=100_000)
    """One matching eye is enough against this many of the newest serial ids."""
    max_candidates: int = Field(default=4000, ge=1, le=100_000)
    """A request that the screen flags against more entries than this is rejected."""
    max_failed_verifications: int = Field(default=20, ge=1)
    """After this many failed verifications of one serial id within an hour, further ones are rejected."""
    iris_code_version: str = Field(default="v0.1", max_length=32)
    """The open-iris code version of the templates. A request that names another is rejected."""


class ScreenSettings(Section):
    eyes: int = Field(default=2, ge=1, le=2)
    """With 1, only left eyes are held in memory and screened: half the cost, but more is opened."""
