"""One batch of a refresh: new shares of the same templates, which are useless together with any old ones."""

import time

import msgspec
import numpy as np

from iris_mpc.match.intake import rerandomise
from iris_mpc.match.spectra import convert
from iris_mpc.server.collective import pool
from iris_mpc.server.context import Context
from iris_mpc.server.history.commit import Draft
from iris_mpc.server.people.fetch import ENTRIES_PER_FETCH, as_bits, fetch

_TRIES = 5  # each with a quarter as many people
PAUSE_S = 60


class Refresher:
    """Keeps a refresh whose batches fail from taking the service down with it."""

    def __init__(self) -> None:
        self._left, self._tries, self._resume_at = 0, 0, 0.0

    def next_batch(self, context: Context) -> Draft | None:
        """None while any party pauses."""
        if context.head.refresh_left != self._left:
            self._left, self._tries, self._resume_at = context.head.refresh_left, 0, 0.0
        wanted = 0 if time.monotonic() < self._resume_at else max(1, ENTRIES_PER_FETCH >> 2 * self._tries)
        if not (count := min(pool(context.link, wanted, int))):
            return None
        self._tries += 1
        if self._tries >= _TRIES:
            self._resume_at = time.monotonic() + PAUSE_S
        return _refresh(context, count)


def _refresh(context: Context, count: int) -> Draft:
    """Takes the highest serial ids that are left, with the older versions that checkpoints keep."""
    last = context.head.refresh_left
    left = max(0, last - count)
    draft = Draft(head={"refresh_left": left}, checkpoint=left == 0)  # the checkpoint overwrites the old spectra
    mine = [(e.serial_id, e.version, e.batch, e.stamp) for e in context.store.entries(range(left + 1, last + 1))]
    pooled = sorted(row for party in pool(context.link, mine, list[tuple[int, int, int, int]]) for row in party)
    newest = {(serial_id, version): (serial_id, stamp) for serial_id, version, _, stamp in pooled}
    old = fetch(context, list(newest.values()))
    if not old:
        return draft

    bits = rerandomise(context.session, as_bits(old, context.width))
    draft.entries = [
        msgspec.structs.replace(
            entry, batch=context.head.batch + 1, stamp=context.new_name(), own=own.tobytes(), prev=prev.tobytes()
        )
        for entry, own, prev in zip(old, bits.own, bits.prev, strict=True)
    ]
    in_use = np.flatnonzero([entry.stamp == context.index.stamp(entry.serial_id) for entry in old])
    if len(in_use):
        draft.current = [draft.entries[row] for row in in_use]
        draft.spectra = convert(context.session, bits.take(in_use), context.shards.eyes)
    return draft
