"""The settings that decide answers. They are equal at all three parties."""

import math
from fractions import Fraction
from functools import cache
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from iris_mpc.iris.orientation import Orientation

WIDTHS = (200, 256)
COLUMN_BITS = 64
MAX_DISTANCE = 0.375  # the screen finds every eye that is closer than this
MAX_SHIFT = 15
SHIFTS = range(-MAX_SHIFT, MAX_SHIFT + 1)

# Which eyes a record has, as a bit set. Eye 0 is the left one.
LEFT, RIGHT, BOTH = 1, 2, 3


@cache
def exact(ratio: float) -> Fraction:
    """The decimal that was written, rather than the nearest binary float."""
    return Fraction(str(ratio))


def _four_decimals(ratio: float) -> float:
    if (exact(ratio) * 10_000).denominator != 1:
        raise ValueError("must have at most four decimals")
    return ratio


RatioOrZero = Annotated[float, Field(ge=0, le=1), AfterValidator(_four_decimals)]
Ratio = Annotated[RatioOrZero, Field(gt=0)]


class Limits(NamedTuple):
    """The distances that the rule compares with: the threshold less the slack, the threshold, and the two added."""

    strict: Fraction
    usual: Fraction
    loose: Fraction


class Section(BaseModel):
    """A table of a settings file: immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True)


class MatchSettings(Section):
    """The match rule and the limits on requests, which must be equal at the three parties."""

    threshold: Annotated[Ratio, Field(le=MAX_DISTANCE)] = 0.345
    """An eye matches when, at some shift, fewer than this share of the jointly valid bits differ."""
    slack: RatioOrZero = 0.0
    """One eye may be this far over the threshold if the other is as far under it. A lone eye must be this far under."""
    min_overlap: Ratio = 0.25
    """A shift counts only if at least this share of all bits is valid in both masks."""
    mirror: bool = True
    """Also compare the mirror image of each query, with its eyes swapped."""
    swapped: bool = False
    """Also compare each query with its left and right eye exchanged."""
    flipped: bool = False
    """Also compare each query with each eye mirrored in its own place."""
    min_valid: Ratio = 0.4
    """An eye is refused unless this share of its bits is valid."""
    min_dense: RatioOrZero = 0.65
    """An eye is refused unless its valid bits lie this densely: 1 is whole blocks of 16, and 0 none over half valid."""
    min_whole_cells: Ratio | None = None
    """Has no effect, since `min_dense` does its job. Cluster files from release 0.1.0 have it."""
    one_eye: bool = False
    """Accept people with one usable eye."""
    lookback: int = Field(default=0, ge=0, le=100_000)
    """For `enroll` and `check`, one matching eye is enough against this many of the newest serial ids."""
    max_candidates: int = Field(default=4000, ge=1, le=100_000)
    """A request that the screen flags against more entries than this is rejected."""
    max_failed_verifications: int = Field(default=20, ge=1)
    """After this many failed verifications and updates of one person in an hour, that client's next are rejected."""
    answers_a_person: int = Field(default=200, ge=1, le=10**9)
    """After so many matches and failed verifications of one person, all of that client's searches pause."""
    answers_a_day: float = Field(default=4, ge=0.001, le=10**9)
    """The rate at which that allowance refills."""
    stray_flags: int = Field(default=24, ge=4, le=10**9)
    """The most flags on one person that are opened for a client without leading to a match."""
    searches_a_stray_flag: int = Field(default=64, ge=1, le=10**9)
    """One of those refills with so many of the client's searches. More is safer, and costs more verdicts."""
    refuted_flags_a_million: float = Field(default=100, gt=0, le=10**7)
    """A client is paused if the verdict keeps refuting more of its flags than this, for each million pairs screened."""
    unaudited_answers: int = Field(default=8, ge=0, le=10**9)
    """After a client has had so many answers about one person in 50 days, one in four of their matches is audited."""
    flags_an_audit: int = Field(default=16, ge=1, le=10**9)
    """One in so many flags that lead to no match is audited. Fewer is safer, and slower with a poor sensor."""
    iris_code_version: str = Field(default="v0.1", max_length=32)
    """The open-iris code version of the templates. A request that names another is rejected."""

    @property
    def limits(self) -> Limits:
        threshold, slack = exact(self.threshold), exact(self.slack)
        return Limits(threshold - slack, threshold, threshold + slack)

    @property
    def orientations(self) -> list[Orientation]:
        """Those in which a search compares its query."""
        wanted = {
            Orientation.PLAIN: True,
            Orientation.SWAPPED: self.swapped,
            Orientation.FLIPPED: self.flipped,
            Orientation.MIRRORED: self.mirror,
        }
        return [orientation for orientation in Orientation if wanted[orientation]]

    def min_joint_bits(self, width: int) -> int:
        """The smallest overlap at which a shift counts."""
        return math.ceil(exact(self.min_overlap) * COLUMN_BITS * width)

    def min_valid_bits(self, width: int) -> int:
        return math.ceil(exact(self.min_valid) * COLUMN_BITS * width)

    @model_validator(mode="after")
    def _slack_fits(self) -> Self:
        if self.limits.loose > MAX_DISTANCE:
            raise ValueError(
                f"threshold + slack may be at most {MAX_DISTANCE}: with a threshold of {self.threshold}, "
                f"set slack to {float(exact(MAX_DISTANCE) - self.limits.usual):g} or less"
            )
        if self.limits.strict <= 0:
            raise ValueError("slack must be less than threshold")
        return self


NEW_CLUSTER_MATCH = MatchSettings(slack=0.03, swapped=True)
"""What a new cluster's file says. A file that leaves these two out keeps the rule that it was written for."""


class ScreenSettings(Section):
    eyes: int = Field(default=2, ge=1, le=2)
    """With 1, only left eyes are held in memory and screened: half the memory, but more is opened and flagged."""
