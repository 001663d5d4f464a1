"""A screen of some of a table's slots, which computes no products for the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute import TILE, Backend, Indices, Table

MOST_GATHERED = 2048
_DENSE = 0.9  # with a smaller share of the slots wanted, copying those costs less than screening the ones between


class Selection(NamedTuple):
    """Which slot each position of a screen stands for, and where in the table position 0 lies."""

    slots: Indices
    first: int


def is_scattered(slots: Indices) -> bool:
    """Whether these rising slots had better be copied side by side."""
    return bool(len(slots) < _DENSE * (slots[-1] - slots[0] + 1))


def select(
    backend: Backend, table: Table, entry_eyes: NDArray[np.uint8], slots: Indices
) -> tuple[Table, NDArray[np.uint8], Selection]:
    """The table, the eyes and the selection with which `screen` meets only these rising slots. Local."""
    if not len(slots):
        return table, entry_eyes[:0], Selection(slots, 0)
    if len(slots) <= MOST_GATHERED and is_scattered(slots):
        gathered = backend.scratch_table(table.width, table.eyes, len(slots))
        gathered.copy_from(table, slots)
        return gathered, entry_eyes[slots], Selection(np.pad(slots, (0, -len(slots) % TILE), "edge"), 0)
    first, end = int(slots[0] - slots[0] % TILE), int(slots[-1] - slots[-1] % TILE + TILE)
    eyes = np.zeros(end - first, np.uint8)
    eyes[slots - first] = entry_eyes[slots]
    return table, eyes, Selection(np.arange(first, end), first)
