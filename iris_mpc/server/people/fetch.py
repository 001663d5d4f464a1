"""Reads stored shares, compared between their two holders and repaired from whichever is intact."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import structlog
from msgspec import Struct

from iris_mpc.errors import StoreFullError
from iris_mpc.mpc.shares import Bits
from iris_mpc.net.link import Link
from iris_mpc.server.collective import swap
from iris_mpc.server.context import Context
from iris_mpc.store.records import Entry

log = structlog.get_logger()

ENTRIES_PER_FETCH = 256


class _Help(Struct):
    copies: dict[int, Entry]  # by position: the component that the peer lacks, in the place where it holds it
    lost: list[int]


def common_part(entry: Entry, link: Link, peer: int) -> Entry:
    """All of an entry that a peer may be sent: the component that both hold, in the place where the peer holds it."""
    return entry.holding(prev=entry.own) if peer == link.next else entry.holding(own=entry.prev)


def fetch_current(context: Context, serial_ids: Iterable[int]) -> list[Entry]:
    return fetch(context, [(serial_id, context.index.stamp(serial_id)) for serial_id in serial_ids])


def fetch(context: Context, wanted: Sequence[tuple[int, int]]) -> list[Entry]:
    """The entries with these serial ids and stamps, in order. All three leave out one whose component is gone for good.

    A party sends a peer only checksums and copies of the component that the two have in common.
    """
    link = context.link
    stored = {(e.serial_id, e.stamp): e for e in context.store.entries({serial_id for serial_id, _ in wanted})}
    mine = [stored.get(key) for key in wanted]
    common = {peer: [e and common_part(e, link, peer) for e in mine] for peer in link.peers}
    sums = {peer: [_checksum(part) for part in parts] for peer, parts in common.items()}
    their_sums = swap(link, sums, list[bytes])

    copies: dict[int, dict[int, Entry]] = {peer: {} for peer in link.peers}
    lost = set()
    for peer in link.peers:
        for i, (entry, ours, theirs) in enumerate(zip(common[peer], sums[peer], their_sums[peer], strict=True)):
            if entry and ours and not theirs:
                copies[peer][i] = entry
            elif len({ours, theirs} - {b""}) != 1:  # neither has it, or they differ
                lost.add(i)
    helps = swap(link, {peer: _Help(copies[peer], sorted(lost)) for peer in link.peers}, _Help)
    lost.update(*(help_.lost for help_ in helps.values()))

    for i in sorted(set().union(*(help_.copies for help_ in helps.values())) - lost):
        mine[i] = _mend(context, [e for e in (mine[i], *(help_.copies.get(i) for help_ in helps.values())) if e])
    if lost:
        log.error("stored shares are damaged beyond repair", serial_ids=[wanted[i][0] for i in sorted(lost)])
    return [entry for i, entry in enumerate(mine) if entry and i not in lost]


def as_bits(entries: Sequence[Entry], width: int) -> Bits:
    def stack(components: list[bytes]) -> np.ndarray:
        return np.frombuffer(bytearray().join(components), np.uint8).reshape(len(entries), 2, 2, 8 * width)

    return Bits(stack([entry.own for entry in entries]), stack([entry.prev for entry in entries]))


def _checksum(part: Entry | None) -> bytes:
    """Empty if the component is missing or damaged."""
    return part.checksum(component) if part and (component := part.own or part.prev) else b""


def _mend(context: Context, pieces: Sequence[Entry]) -> Entry:
    entry = pieces[0].holding(max(piece.own for piece in pieces), max(piece.prev for piece in pieces))
    with suppress(StoreFullError):  # the next read repairs it again
        context.store.mend(entry.serial_id, [entry])
        context.monitor.repaired_rows += 1
        log.warning("repaired a damaged row from the peers", serial_id=entry.serial_id)
    return entry
