"""Cuts long lists into pieces that suit one query or one round."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

KEYS_PER_QUERY = 10_000  # well under SQLite's and PostgreSQL's limits on parameters


def pages(items: Sequence[T], size: int = KEYS_PER_QUERY) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
