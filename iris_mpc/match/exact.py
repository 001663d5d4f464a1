"""The match rule for two eyes, exactly, on shares."""

import math

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import PRIME, Array
from iris_mpc.iris.settings import SHIFTS, MatchSettings, exact
from iris_mpc.match.rows import CODE_ROWS, Rows
from iris_mpc.mpc.gates import and_gate
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits
from iris_mpc.mpc.sign import is_negative


def count_bits(session: Session, queries: Rows, entries: Rows, pairs: NDArray[np.int64]) -> Array:
    """Degree-2 shares of the differing and the jointly valid bits, uint16 [2, 31 shifts, k]. Local.

    `pairs` is [2, k]: a query eye and an entry eye. No count exceeds 64 x width, which is below half the prime.
    """
    backend, p = session.backend, PRIME[queries.valid.shape[1]]
    joint = backend.correlate(queries.valid, entries.valid, pairs, SHIFTS)
    agreement = backend.correlate(queries.signed, entries.signed, pairs, SHIFTS)  # joint - 2 x differing
    half = pow(2, -1, p)
    return session.xp.stack([backend.combine([(joint, half), (agreement, -half)], p), joint])


def match_margins(session: Session, counts: Array, width: int, settings: MatchSettings) -> Array:
    """Lifted counts to two margins, uint32 [2, 31 shifts, k]. A shift matches if neither is negative. Local."""
    differing, joint = counts
    threshold = exact(settings.threshold)
    closeness = joint * threshold.numerator - differing * threshold.denominator - session.constant(1)
    return session.xp.stack([closeness, joint - session.constant(bits_needed(settings.min_overlap, width))])


def bits_needed(share: float, width: int) -> int:
    return math.ceil(exact(share) * CODE_ROWS * width)


def both_hold(session: Session, margins: Array) -> Bits:
    """Margins [2, ..., k] to the shared "neither is negative", packed along k. Five rounds. Opens nothing."""
    holds = ~is_negative(session, margins)
    return and_gate(session, holds.take(0), holds.take(1))
