"""At the start of an epoch: builds the index, and converts again whatever spectra are missing, stale or unequal."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import structlog
from msgspec import Struct

from iris_mpc.iris.settings import BOTH
from iris_mpc.match.spectra import convert
from iris_mpc.server.collective import differing, pool
from iris_mpc.server.context import Context
from iris_mpc.server.people.fetch import ENTRIES_PER_FETCH, as_bits, fetch_current
from iris_mpc.server.people.index import LOST
from iris_mpc.store.paging import pages
from iris_mpc.store.records import Entry, Tombstone, current, serial_key

log = structlog.get_logger()

_INDEX_PAGE = 1 << 16


class _Intact(Struct):
    """What one party has of some people. Only the list of those it indexed has passed no checksum."""

    entries: list[Entry]  # without shares
    deleted: list[int]
    indexed: list[int]


def audit(context: Context) -> None:
    _build_index(context)
    _renew_spectra(context)


def _build_index(context: Context) -> None:
    db_len = context.head.db_len
    rows = context.index.rows(db_len)
    for start in range(0, db_len, _INDEX_PAGE):
        last = min(start + _INDEX_PAGE, db_len)
        rows[start:last] = context.store.index(context.head, start + 1, last)
        context.monitor.advance()
    disputed = (np.flatnonzero(differing(context.link, rows)) + 1).tolist()
    for page in pages(disputed, ENTRIES_PER_FETCH):
        _resolve(context, page)
        context.monitor.advance()


def _resolve(context: Context, serial_ids: Sequence[int]) -> None:
    """Goes by the rows that pass their checksums, whichever party has them."""
    store, index = context.store, context.index
    mine = _Intact(
        [entry.holding() for entry in store.entries(serial_ids)],
        [tombstone.serial_id for tombstone in store.facts(Tombstone, [serial_key(s) for s in serial_ids])],
        [serial_id for serial_id in serial_ids if index.stamp(serial_id)],
    )
    pooled = pool(context.link, mine, _Intact)
    deleted = {serial_id for party in pooled for serial_id in party.deleted}
    votes = Counter(serial_id for party in pooled for serial_id in party.indexed)
    versions = defaultdict(list)
    for party in pooled:
        for entry in party.entries:
            versions[entry.serial_id].append(entry)

    def row(serial_id: int) -> tuple[int, int]:
        if serial_id in deleted:
            return 0, 0
        if entry := current(versions[serial_id], context.head):
            return entry.stamp, entry.eyes
        return (LOST, BOTH) if votes[serial_id] > 1 else (0, 0)

    index.set(serial_ids, [row(serial_id) for serial_id in serial_ids])
    store.drop_strays({s: index.stamp(s) for s in serial_ids if index.stamp(s) > 0 or s in deleted})
    fetch_current(context, filter(index.stamp, serial_ids))


def _renew_spectra(context: Context) -> None:
    shards, monitor, db_len = context.shards, context.monitor, context.head.db_len
    stamps = context.index.rows(db_len)[:, 0]
    tags = shards.tags(db_len)
    in_use = np.pad(stamps != 0, (0, len(tags) - db_len))
    shards.erase((np.flatnonzero((tags["stamp"] != 0) & ~in_use) + 1).tolist())

    conversions = np.where(tags["stamp"][:db_len] == stamps, tags["conversion"][:db_len], 0)
    stale = np.flatnonzero((stamps != 0) & (differing(context.link, conversions) | (conversions == 0))) + 1
    if len(stale):
        log.info("converting stored shares to spectra", people=len(stale))
        shards.reserve(db_len)
    for start in range(0, len(stale), ENTRIES_PER_FETCH):
        monitor.not_ready = f"loading the database: {start} of {len(stale)} people converted"
        page = stale[start : start + ENTRIES_PER_FETCH].tolist()
        entries = fetch_current(context, page)
        if entries:
            spectra = convert(context.session, as_bits(entries, context.width), shards.eyes)
            context.link.confirm()
            shards.put(entries, context.new_name(), spectra)
        lost = set(page) - {entry.serial_id for entry in entries}
        shards.erase(sorted(lost))
        context.index.unscreened |= lost
        monitor.converted_rows += len(entries)
        monitor.advance()
