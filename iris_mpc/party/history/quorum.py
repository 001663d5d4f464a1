"""Which records count, so that one party can neither forge one nor, by damage or by design, make one disappear."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def agreed(by_party: Sequence[Iterable[T]]) -> list[T]:
    """The records that at least two of these parties have given. Each comes once, in the same order at every party."""
    votes = Counter(record for records in by_party for record in dict.fromkeys(records))
    return [record for record, count in votes.items() if count >= 2]
