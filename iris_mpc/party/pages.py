"""One page of the people, the duplicates or the trail, as this party has them. It needs no peer and no batch.

The people and the duplicates come from the index, which the audit has made equal at the three whatever is damaged on
disk. Where a page ends depends on nothing that the client may not see.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from iris_mpc.cluster.pages import (
    ChainedRecord,
    Duplicate,
    EnrolledPerson,
    PageQuery,
    PeopleQuery,
    RowPage,
    TrailPage,
    TrailQuery,
)
from iris_mpc.gallery.index import Index
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.settings import BOTH, LEFT, RIGHT
from iris_mpc.store.facts import Finding, TrailRecord, kind_of, serial_key
from iris_mpc.store.records import Head

if TYPE_CHECKING:
    from iris_mpc.store.store import Store

T = TypeVar("T")

ROWS_PER_PAGE = 1024
SERIAL_IDS_PER_PAGE = 8192  # bounds the work where an organisation owns few of the people
TRAIL_BYTES_PER_PAGE = 1 << 17
_SERIAL_IDS_PER_LOCK = 256
_RECORDS_PER_TRANSACTION = 32
_EYES: dict[int, Literal["both", "left", "right"]] = {BOTH: "both", LEFT: "left", RIGHT: "right"}


@dataclass(frozen=True)
class Viewpoint:
    """Who reads, and from what."""

    organisation: str
    head: Head  # settled
    index: Index
    store: Callable[[], "Store"]


class _Side(NamedTuple):
    """One of the two records of a finding."""

    organisation: str
    serial_id: int | None
    reference: str | None


def people_page(query: PeopleQuery, view: Viewpoint) -> RowPage[EnrolledPerson]:
    index, before = view.index, query.before.timestamp() if query.before else math.inf

    def rows(serial_ids: Iterable[int]) -> Iterator[tuple[str, EnrolledPerson]]:
        for serial_id in serial_ids:
            person = index.person(serial_id)
            if person and person.organisation == view.organisation and person.updated_at < before:
                times = _instant(person.enrolled_at), _instant(person.updated_at)
                eyes = _EYES.get(index.eyes(serial_id), "both")
                yield serial_key(serial_id).hex(), EnrolledPerson(serial_id, person.reference, *times, eyes)

    if query.reference is None:
        return _by_serial_id(rows, query, view)
    with index.settled.lock:
        found = [row for row in rows([index.holder(view.organisation, query.reference) or 0]) if row[0] > query.after]
    return _page(found, None, view)


def duplicates_page(query: PageQuery, view: Viewpoint) -> RowPage[Duplicate]:
    def rows(serial_ids: Iterable[int]) -> Iterator[tuple[str, Duplicate]]:
        for finding in view.index.findings.matching(serial_ids):
            if duplicate := _as_seen(finding, view):
                yield finding.key.hex(), duplicate

    return _by_serial_id(rows, query, view)


def trail_page(query: TrailQuery, view: Viewpoint) -> TrailPage:
    """It takes the store's connection for a few records at a time. A damaged record is left out."""
    store, head = view.store(), view.head
    kept_since = dict(head.expired).get(kind_of(TrailRecord), 0)
    since = max(kept_since, math.ceil(query.since.timestamp()) if query.since else 0)
    first = bytes.fromhex(query.after) + b"\0" if query.after else serial_key(store.last_trail_record_before(since))
    stored = store.fact_pages(TrailRecord, _RECORDS_PER_TRANSACTION, first, serial_key(head.batch + 1))
    rows, keys, size, end = [], [], 0, None
    for record in chain.from_iterable(stored):
        rows.append(ChainedRecord(record.batch, record.time, record.previous, record.rows))
        keys.append(record.key.hex())
        size += len(record.rows)
        if len(rows) == ROWS_PER_PAGE or size >= TRAIL_BYTES_PER_PAGE:
            end = keys[-1]
            break
    organisation = view.organisation
    return TrailPage(rows=rows, keys=keys, end=end, organisation=organisation, newest=head.trail, kept_since=kept_since)


def _by_serial_id(
    rows: Callable[[Iterable[int]], Iterable[tuple[str, T]]], query: PageQuery, view: Viewpoint
) -> RowPage[T]:
    """For rows whose keys begin with a serial id."""
    first = int(query.after[:16].ljust(16, "0"), 16)
    last = min(first + SERIAL_IDS_PER_PAGE, view.head.db_len)
    found: list[tuple[str, T]] = []
    for start in range(first, last + 1, _SERIAL_IDS_PER_LOCK):
        with view.index.settled.lock:
            some = rows(range(start, min(start + _SERIAL_IDS_PER_LOCK, last + 1)))
            found += islice((row for row in some if row[0] > query.after), ROWS_PER_PAGE - len(found))
        if len(found) == ROWS_PER_PAGE:
            return _page(found, found[-1][0], view)
        time.sleep(0)  # a lock is not fair, and a batch that waits for this one must get it now
    return _page(found, None if last == view.head.db_len else serial_key(last).hex() + "ff", view)


def _page(found: list[tuple[str, T]], end: str | None, view: Viewpoint) -> RowPage[T]:
    keys, rows = [key for key, _ in found], [row for _, row in found]
    return RowPage(rows=rows, keys=keys, end=end, organisation=view.organisation)


def _as_seen(finding: Finding, view: Viewpoint) -> Duplicate | None:
    """None if it is not this organisation's business, or if an enrolment in it has been rolled back."""

    def stored(serial_id: int) -> _Side | None:
        person = view.index.person(serial_id)
        return _Side(person.organisation, serial_id, person.reference) if person else None

    later = stored(finding.serial_id) if finding.serial_id else _Side(finding.organisation, None, finding.reference)
    if not later or not (earlier := stored(finding.matched_serial_id)):
        return None
    own, other = (later, earlier) if later.organisation == view.organisation else (earlier, later)
    if own.organisation != view.organisation:
        return None
    return Duplicate(
        time=_instant(finding.time),
        organisation=own.organisation,
        serial_id=own.serial_id,
        reference=own.reference,
        matched_organisation=other.organisation,
        matched_serial_id=other.serial_id,
        matched_reference=other.reference if other.organisation == own.organisation else None,
        found_by="rescreen" if finding.serial_id and not finding.adjudicated else "enroll",
        adjudicated=finding.adjudicated,
        mirrored=Orientation.MIRRORED in finding.orientations,
        swapped=Orientation.SWAPPED in finding.orientations,
        flipped=Orientation.FLIPPED in finding.orientations,
        eyes_compared=finding.eyes_compared,
    )


def _instant(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
