"""Audits: a verdict or a flag once more, from the stored bits, in arithmetic in which no party can cheat unnoticed.

Each opens one bit a pair, which is 1 if the parties were honest when they opened the match or the flag.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from iris_mpc.compute import HostArray, Indices
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.screen import BLOCK_BITS, BLOCKS
from iris_mpc.iris.settings import BOTH, COLUMN_BITS, MAX_SHIFT, MatchSettings
from iris_mpc.match.eyes import present
from iris_mpc.match.rounding import never_flagged
from iris_mpc.match.rows import mirror_axis, width_of
from iris_mpc.mpc import Session
from iris_mpc.mpc.checked import Checked, Tagged, lowest_bit
from iris_mpc.mpc.shares import Bits, HostBits

_COUNT_BITS, _SCORE_BITS = 5, 19  # with the sign: of a block's count less 8, and of twice a score less a limit


class Pairs(NamedTuple):
    """Query i against entry i. The two have an eye in common."""

    queries: HostBits
    query_eyes: NDArray[np.uint8]
    entries: HostBits
    entry_eyes: NDArray[np.uint8]
    orientation: Indices
    either: NDArray[np.bool_]  # one eye is enough

    @property
    def compared(self) -> NDArray[np.bool_]:
        """[2 eyes, pairs]"""
        return present(self.query_eyes, self.orientation) & present(self.entry_eyes)

    @property
    def alone(self) -> NDArray[np.uint64]:
        """1 where a single eye can decide."""
        return np.asarray(self.either | ~self.compared.all(0), np.uint64)

    @property
    def public(self) -> tuple[HostArray, ...]:
        return self.query_eyes, self.entry_eyes, self.orientation, self.either

    def only(self, which: NDArray[np.bool_]) -> "Pairs":
        return Pairs._make(part.take(which) if isinstance(part, Bits) else part[which] for part in self)


def audit_matches(session: Session, pairs: Pairs, settings: MatchSettings) -> NDArray[np.bool_]:
    """Opens whether each pair matches, as `iris.rule.people_match` says. Raises CheckFailedError.

    29 rounds, and about 5 kB for each column of each eye.
    """
    checked, width, limits = Checked(session), width_of(pairs.queries), sorted(set(settings.limits))
    rows = np.stack(_rows(checked, pairs), 2)
    joint, agreement = np.moveaxis(checked.product(rows[:, :, :, 0], rows[:, :, :, 1], _correlate), 2, 0)
    one, twice_differing = checked.one(joint), joint - agreement
    margins = [2 * limit.numerator * joint - limit.denominator * twice_differing - one for limit in limits]
    margins.append(joint - settings.min_joint_bits(width) * one)
    bits = 1 + (2 * COLUMN_BITS * width * max(limit.denominator for limit in limits) + 1).bit_length()
    holds = one[:, :, None] - checked.is_negative(np.stack(margins, 2), bits)
    under = _any_shift(checked, pairs, checked.product(holds[:, :, :-1], holds[:, :, -1:]))

    # The left eye lies in exactly one of four bands, and each asks something of the right eye.
    by_limit = np.moveaxis(under[:, :, [limits.index(limit) for limit in settings.limits]], (3, 2), (0, 1))
    (strict, usual, loose), (right_strict, right_usual, right_loose) = by_limit
    one, alone = checked.one(strict), pairs.alone
    left = np.stack([strict, usual - strict, loose - usual, one - loose], -1)
    right = np.stack([right_loose + (one - right_loose) * alone, right_usual, right_strict, right_strict * alone], -1)
    return checked.open(checked.product(left, right).sum(-1), *pairs.public)


def audit_flags(session: Session, pairs: Pairs, settings: MatchSettings) -> NDArray[np.bool_]:
    """Opens whether an honest screen could have flagged each pair, however it rounded. Raises CheckFailedError.

    The score is that of `iris.screen`. 39 rounds, and as many bytes as `audit_matches`.
    """
    checked, width = Checked(session), width_of(pairs.queries)
    valid, signed = _rows(checked, pairs)
    ours, theirs = np.moveaxis(valid.reshape(*valid.shape[:-1], BLOCKS, BLOCK_BITS).sum(-1), 2, 0)
    one = checked.one(ours)
    chosen = checked.is_negative(BLOCK_BITS // 2 * one - ours, _COUNT_BITS)
    # Twice what each chosen block adds to the score: its invalid bits, less the entry's valid ones, rounded to even.
    invalid = checked.product(chosen, BLOCK_BITS * one - ours).sum((-2, -1))
    query_rows = np.concatenate([4 * signed[:, :, 0], chosen], -1)
    entry_rows = np.concatenate([signed[:, :, 1], checked.inject(lowest_bit(theirs)) - theirs], -1)
    doubled = checked.product(query_rows, entry_rows, _correlate) + invalid[..., None]

    # That is twice the score, or one less, since the score's correction is rounded up.
    quiet = [never_flagged(width, settings, eyes != BOTH) for eyes in pairs.query_eyes[np.nonzero(pairs.compared)[1]]]
    edges = np.array([(2 * scores.start - 1, 2 * scores.stop - 1) for scores in quiet]).T.astype(np.uint64)
    one = checked.one(doubled)
    below = checked.is_negative(doubled[:, :, None] - one[:, :, None] * edges[..., None], _SCORE_BITS)
    left, right = np.moveaxis(_any_shift(checked, pairs, one - below[:, :, 1] + below[:, :, 0]), 2, 0)
    both = checked.product(left, right)
    return checked.open(both + (left + right - 2 * both) * pairs.alone, *pairs.public)


def _rows(checked: Checked, pairs: Pairs) -> tuple[Tagged, Tagged]:
    """The mask and the signed bits of the eyes that meet, each [2 (query, entry), eye pairs, width, 64]."""
    (eye, pair), width = np.nonzero(pairs.compared), width_of(pairs.queries)
    swaps, flips = (pairs.orientation[pair] & bit != 0 for bit in (Orientation.SWAPPED, Orientation.FLIPPED))

    def columns(queries: HostArray, entries: HostArray) -> HostArray:
        packed = np.stack([queries[pair, eye ^ swaps], entries[pair, eye]])
        bits = np.unpackbits(packed, axis=-1).reshape(2, len(pair), 2, -1, width, 4).transpose(2, 0, 1, 4, 3, 5)
        bits = np.ascontiguousarray(bits).reshape(2, 2, len(pair), width, COLUMN_BITS)
        bits[:, 0, flips] = bits[:, 0, flips][:, :, (mirror_axis(width) - np.arange(width)) % width]
        bits[0, 0, flips, :, 1::2] ^= 1
        return bits

    both = Bits(*map(columns, pairs.queries, pairs.entries))
    valid = checked.inject(both.take(1))
    return valid, checked.negate_where(valid, both.take(0))


def _correlate(queries: HostArray, entries: HostArray) -> HostArray:
    """[..., width, rows] to their dot products at each shift, [..., 31]."""
    *_, width, rows = entries.shape
    wrapped = np.concatenate([queries[..., -MAX_SHIFT:, :], queries, queries[..., :MAX_SHIFT, :]], -2)
    shifted = sliding_window_view(wrapped.reshape(*queries.shape[:-2], -1), width * rows, axis=-1)[..., ::rows, :]
    dots: HostArray = np.einsum("...sn,...n", shifted, entries.reshape(*entries.shape[:-2], -1))
    return dots


def _any_shift(checked: Checked, pairs: Pairs, bits: Tagged) -> Tagged:
    """[..., eye pairs, shifts] to [..., 2 eyes, pairs], with 0 for an eye that is not compared."""
    one, by_eye = checked.one(bits), np.zeros((*bits.shape[:-2], *pairs.compared.shape), np.uint64)
    by_eye[..., pairs.compared] = one[..., 0] - checked.all_of(one - bits)
    return by_eye
