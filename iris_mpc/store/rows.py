"""Records to table rows and back. A row that fails its checksum is never passed on."""

import time
from collections.abc import Iterable
from typing import Any

import xxhash
from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Row, insert, select

from iris_mpc.api import DEFAULT_ORGANISATION
from iris_mpc.store import schema
from iris_mpc.store.facts import Fact, kind_of
from iris_mpc.store.records import Changes, Entry, Head, pack, unpack

_HEAD, _FACT = Decoder(Head), Decoder[Fact](Fact)
_HEADS_TRIED = 64
_NUMBERS = ("serial_id", "version", "batch", "stamp", "eyes", "enrolled_at")  # an entry's fields that stay as they are
_PUBLIC = schema.entries.c[*_NUMBERS, "updated_at", "organisation", "reference"]


def insert_changes(connection: Connection, changes: Changes, db_len: int = 0) -> None:
    """Serial ids above `db_len` are known to have no older entries."""
    heads = [{"batch": head.batch, "head": pack(head)} for head in changes.heads]
    padding = bytes(connection.info.get("page_size", 0))
    entries = [{**_entry_row(e), "replaces": e.serial_id <= db_len, "padding": padding} for e in changes.entries]
    facts = [_fact_row(fact, padding) for fact in changes.facts]
    for table, rows in ((schema.batches, heads), (schema.entries, entries), (schema.facts, facts)):
        if rows:
            connection.execute(insert(table), rows)


def select_heads(connection: Connection, where: ColumnElement[bool]) -> list[Head]:
    rows = connection.execute(select(schema.batches).where(where))
    return [head for row in rows if (head := unpack(row.head, _HEAD)) and head.batch == row.batch]


def select_newest_head(connection: Connection) -> Head | None:
    """The newest that is intact."""
    newest = select(schema.batches.c.batch).order_by(schema.batches.c.batch.desc()).limit(_HEADS_TRIED)
    return max(select_heads(connection, schema.batches.c.batch.in_(newest)), key=lambda head: head.batch, default=None)


def select_facts(connection: Connection, *where: ColumnElement[bool]) -> list[Fact]:
    rows = connection.execute(select(*schema.facts.c["kind", "key", "batch", "record"]).where(*where))
    return [f for row in rows if (f := unpack(row.record, _FACT)) and (kind_of(type(f)), f.key, f.batch) == row[:3]]


def select_entries(connection: Connection, where: ColumnElement[bool]) -> list[Entry]:
    rows: Iterable[Row[Any]] = connection.execute(select(schema.entries).where(where))
    return [entry for entry in map(_entry, rows) if entry and (entry.own or entry.prev)]


def select_public(connection: Connection, *where: ColumnElement[bool]) -> list[Entry]:
    """Entries by serial id, without shares. So no checksum is checked: they count only where a peer has the same."""
    query = select(*_PUBLIC).where(*where).order_by(schema.entries.c.serial_id)
    return [_public(*row) for row in connection.execute(query)]


def _fact_row(fact: Fact, padding: bytes) -> dict[str, Any]:
    serial_id, other_serial_id, *_ = *fact.people, None, None
    return {
        "kind": kind_of(type(fact)),
        "key": fact.key,
        "batch": fact.batch,
        "time": fact.time or int(time.time()),
        "serial_id": serial_id,
        "other_serial_id": other_serial_id,
        "padding": padding if fact.holds_reference else b"",
        "record": pack(fact),
    }


def _entry_row(entry: Entry) -> dict[str, Any]:
    return {
        **{name: getattr(entry, name) for name in (*_NUMBERS, "own", "prev", "vouchers")},
        "reference": None if entry.reference is None else entry.reference.encode(),
        "organisation": None if entry.organisation == DEFAULT_ORGANISATION else entry.organisation.encode(),
        "updated_at": None if entry.updated_at == entry.enrolled_at else entry.updated_at,
        "checksums": entry.checksum(entry.own) + entry.checksum(entry.prev) + _checksum_of_the_rest(entry),
    }


def _entry(row: Row[Any]) -> Entry | None:
    entry = replace(_public(*(getattr(row, column.name) for column in _PUBLIC)), vouchers=row.vouchers or b"")
    if row.checksums[32:] not in (b"", _checksum_of_the_rest(entry)):  # a row of format 1 has none
        return None
    own = row.own if entry.checksum(row.own) == row.checksums[:16] else b""
    prev = row.prev if entry.checksum(row.prev) == row.checksums[16:32] else b""
    return replace(entry, own=own, prev=prev)


def _public(*columns: Any) -> Entry:
    serial_id, version, batch, stamp, eyes, enrolled_at, updated_at, organisation, reference = columns
    return Entry(
        serial_id=serial_id,
        version=version,
        batch=batch,
        stamp=stamp,
        eyes=eyes,
        reference=None if reference is None else reference.decode(errors="replace"),
        organisation=DEFAULT_ORGANISATION if organisation is None else organisation.decode(errors="replace"),
        enrolled_at=enrolled_at,
        updated_at=enrolled_at if updated_at is None else updated_at,
    )


def _checksum_of_the_rest(entry: Entry) -> bytes:
    return xxhash.xxh3_64_digest(encode((entry.enrolled_at, entry.updated_at, entry.vouchers)))
