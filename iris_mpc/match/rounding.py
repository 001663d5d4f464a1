"""How coarsely the screen rounds its scores, and what that does to a flag. docs/protocol.md has the proof."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import PRIME
from iris_mpc.iris.screen import least_score
from iris_mpc.iris.settings import MatchSettings
from iris_mpc.mpc.carries import Cost, cost, ripple


class Precision(NamedTuple):
    """Each party rounds its share of a score to `bits`. The sign is then found without the lowest `dropped` of them."""

    bits: int
    dropped: int

    @property
    def cost(self) -> Cost:
        return cost(ripple, self.bits, self.dropped)

    def offset(self, width: int) -> int:
        """The most that rounding can take from a score, which is therefore added to it."""
        return math.ceil(((1 << self.dropped) + 1) * PRIME[width] / (1 << self.bits))


COARSE, FINE = Precision(9, 3), Precision(10, 3)
# The least score of a match, for each column, from which COARSE flags under 1 in 100,000 pairs of strangers from a
# poor sensor. The default threshold and overlap reach it, without a slack.
_COARSE_FROM = 1.9


def precision(width: int, settings: MatchSettings) -> Precision:
    """The cheapest that keeps strangers' flags rare. A stricter rule leaves more room for rounding errors."""
    return COARSE if least_score(width, settings) >= _COARSE_FROM * width else FINE


def addend(width: int, settings: MatchSettings, alone: bool = False) -> int:
    """The public number that, added to a score, makes the rounded sum of a matching eye at least zero."""
    return precision(width, settings).offset(width) - least_score(width, settings, alone)


def never_flagged(width: int, settings: MatchSettings, alone: bool = False) -> range:
    """The scores that no rounding flags. Lower ones wrap round, as those of nearly complementary eyes do."""
    (bits, dropped), p, added = precision(width, settings), PRIME[width], addend(width, settings, alone)
    most_lost = (1 << dropped) + 2  # steps
    return range(math.ceil(most_lost * p / (1 << bits) - p / 2) - added, -added)


def flag_probability(
    scores: NDArray[np.int64], width: int, settings: MatchSettings, alone: bool = False
) -> NDArray[np.float64]:
    """The chance that a shift with each of these scores is flagged, over the parties' randomness."""
    bits, dropped = precision(width, settings)
    steps, part = np.divmod((scores + addend(width, settings, alone)) * (2**bits / PRIME[width]), 1)
    # Three shares are rounded down, and the three parts that they lose add up to `part` plus 0, 1 or 2.
    none, two = part**2 / 2, (1 - part) ** 2 / 2
    # Dropping low bits from two terms then loses a carry, unless the sum's own low bits could not have caused one.
    total = np.arange(2**bits)
    no_carry_lost = (total % 2**dropped + 1) / 2**dropped
    half = 2 ** (bits - 1)
    flagged = no_carry_lost * (total < half) + (1 - no_carry_lost) * ((total - 2**dropped) % 2**bits < half)
    index = steps.astype(np.int64)
    lose_none, lose_one, lose_two = (flagged[(index - lost) % 2**bits] for lost in range(3))
    chance: NDArray[np.float64] = none * lose_none + (1 - none - two) * lose_one + two * lose_two
    return chance
