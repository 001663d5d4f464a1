"""Stores as each format wrote them open whole. The sample files are frozen: a later format adds one of its own."""

import hashlib
import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import pytest
import xxhash
from alembic import command
from alembic.config import Config
from msgspec.structs import replace
from sqlalchemy import create_engine, make_url, text

from iris_mpc.api import tied
from iris_mpc.party.batch.packed import unpack_answer
from iris_mpc.party.history.vouchers import commitment, vouchers_of
from iris_mpc.party.statistics.reports import distances
from iris_mpc.store.backup import load
from iris_mpc.store.backup_file import BackupHeader, read_backup
from iris_mpc.store.facts import (
    Fact,
    Failures,
    Outcome,
    Tombstone,
    serial_key,
)
from iris_mpc.store.records import Aftermath, Checkpoint, Entry, Head, LocalState, Rollback
from iris_mpc.upstream.migration.procedure import migration_in
from tests.support import format2
from tests.support.stores import open_store

TIME = 1_800_000_000
HEAD = Head(
    batch=1,
    db_len=2,
    time=TIME,
    digest=bytes(range(32)),
    undone=((7, 8),),
    timeline=3,
    rolled_back_by=(4, 5, 6),
    refresh_left=1,
    checkpoints=(Checkpoint(batch=1, db_len=2, time=5, pinned=True),),
)
ENTRY = Entry(serial_id=1, version=1, batch=1, stamp=2**63 - 1, eyes=3, reference="fäll'\0--", own=b"own", prev=b"prev")
MARKS = LocalState(settled=1, recovering=True, rollback=Rollback(99, 1, 3, 2, (2,)))
SAMPLES = {
    1: (
        HEAD,
        replace(ENTRY, enrolled_at=TIME, updated_at=TIME),
        {Failures(b"f", 1, TIME, 2), Outcome(b"o", 1, b"binding", b"answer"), Tombstone(serial_key(2), 1, time=TIME)},
        MARKS,
    ),
    2: (format2.HEAD, format2.ENTRY, format2.FACTS, format2.LOCAL_STATE),
}


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("postgres")() if request.param == "postgres" else None


def sample(number, path=":memory:"):
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA page_size=1024")
    connection.executescript(Path(__file__).with_name(f"format{number}.sql").read_text())
    return connection


def install(number, source, folder, url):
    """Puts a sample's rows where the store will look for them."""
    source.commit()
    if not url:
        with closing(sqlite3.connect(folder / "store.sqlite")) as target:
            return source.backup(target)
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "iris_mpc.store:migrations")
        command.upgrade(config, str(number))
        for table in ("party", "batches", "entries", "facts"):
            cursor = source.execute(f"SELECT * FROM {table}")
            names = [description[0] for description in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor]
            rows = [row | {"replaces": bool(row.get("replaces"))} for row in rows]
            values = ", ".join(f":{name}" for name in names)
            connection.execute(text(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({values})"), rows)
    return engine.dispose()


def check_records(store, number):
    head, entry, facts, _ = SAMPLES[number]
    changes = store.changes(1, 1)
    assert (changes.heads, changes.entries) == ([head], [entry])
    assert {fact for fact in changes.facts if fact.key not in format2.ANSWERS} == facts
    assert (store.head(), store.public_page(0, 9)) == (head, [entry.holding()])
    stored = {outcome.key: outcome.answer for outcome in store.facts(Outcome, format2.ANSWERS)}
    for key, answer in format2.ANSWERS.items() if number == 2 else ():
        assert unpack_answer(stored[key], type(answer)) == answer


@pytest.mark.parametrize("number", SAMPLES)
def test_a_sample_opens_whole(tmp_path, url, number):
    with closing(sample(number)) as source:
        install(number, source, tmp_path, url)
    with open_store(tmp_path, url) as store:
        check_records(store, number)
        assert store.local_state() == SAMPLES[number][3]


def test_a_backup_of_version_1_is_restored_whole(tmp_path, url):
    with Path(__file__).with_name("backup1.bin").open("rb") as file, open_store(tmp_path, url) as store:
        header, rows = read_backup(file)
        with store.database.transaction() as connection:
            load(connection, header, rows, Aftermath())
    with open_store(tmp_path, url) as store:
        check_records(store, 2)
    assert header == BackupHeader("c", 0, 200, "2", format2.HEAD)


def test_the_sample_has_every_kind_of_fact():
    assert {type(fact) for fact in format2.FACTS} == set(get_args(Fact))


def test_what_the_records_hold_as_bytes_keeps_its_encoding():
    head, entry = format2.HEAD, format2.ENTRY
    assert (format2.TRAIL.digest(), format2.TRAIL.requests()) == (head.trail, [format2.ROW])
    assert (migration_in(head.intake_state), vouchers_of(entry)) == (format2.MIGRATION, format2.VOUCHERS)
    assert commitment(entry, b"salt", entry.own).hex().startswith("49e749d4142f5931")
    assert format2.OUTCOME.masked().key.hex().startswith("a4fb4f77e881e284")
    assert distances([format2.REPORT]).both == [(1, 2, 1)]


def packed(**record):
    body = msgspec.msgpack.encode(record)
    return xxhash.xxh3_64_digest(body) + body


def outcome_key(number):
    return hashlib.sha256(b"%d" % number).digest()[:20]


def used_format_1(people, share_bytes):
    """Ten people a batch and a minute. The last batch updates the first person and erases the second."""
    source, last = sample(1), people // 10 + 1
    source.executescript("PRAGMA secure_delete=ON; DELETE FROM batches; DELETE FROM entries; DELETE FROM facts")
    for batch in range(1, last + 1):
        head = packed(batch=batch, db_len=min(people, 10 * batch), time=TIME + 60 * batch, digest=b"")
        source.execute("INSERT INTO batches VALUES (?, ?)", (batch, head))
    for serial_id, batch in [*((number, (number + 9) // 10) for number in range(1, people + 1)), (1, last)]:
        reference, share = f"case-{serial_id}" if serial_id % 7 else None, b"%d" % (serial_id % 10) * share_bytes
        entry = replace(ENTRY, serial_id=serial_id, version=batch, batch=batch, reference=reference)
        stored, crc = (reference.encode(), zlib.crc32(reference.encode())) if reference else (None, None)
        row = serial_id, batch, batch, entry.stamp, 3, 0, crc, bytes(1024), stored, entry.checksum(share) * 2
        if serial_id != 2:
            source.execute(f"INSERT INTO entries VALUES ({'?, ' * 11}?)", (*row, share, share))
        result = {"request_id": f"request-{serial_id}", "status": "enrolled", "serial_id": serial_id, "matches": []}
        answer = msgspec.msgpack.encode({"result": result, "same_batch": {3: "request-3"}, "note": None})
        key, binding = outcome_key(serial_id), bytes(32 if serial_id % 2 == 0 else 0)
        record = packed(type="outcome", key=key, batch=batch, binding=binding, answer=answer)
        source.execute("INSERT INTO facts VALUES ('outcome', ?, ?, ?)", (key, batch, record))
    tombstone = packed(type="tombstone", key=serial_key(2), batch=last)
    source.execute("INSERT INTO facts VALUES ('tombstone', ?, ?, ?)", (serial_key(2), last, tombstone))
    return source


def test_format_1_s_people_are_dated_by_their_batches_and_its_answers_lose_their_request_ids(tmp_path, url):
    with closing(used_format_1(30, 10)) as source:
        install(1, source, tmp_path, url)
    with open_store(tmp_path, url) as store:
        minutes = {
            (entry.serial_id, entry.version): ((entry.enrolled_at - TIME) // 60, (entry.updated_at - TIME) // 60)
            for entry in store.entries([1, 10, 11, 28])
        }
        assert minutes == {(1, 1): (1, 1), (1, 4): (1, 4), (10, 1): (1, 1), (11, 2): (2, 2), (28, 3): (3, 3)}
        assert store.facts(Tombstone, [serial_key(2)])[0].time == TIME + 240
        outcomes = [fact for page in store.fact_pages(Outcome, 7) for fact in page]
        assert (len(outcomes), [outcome for outcome in outcomes if b"request-" in outcome.answer]) == (31, [])
        [kept] = store.facts(Outcome, [outcome_key(2), outcome_key(4)])
        assert (kept.key, kept.about) == (outcome_key(4), (4,))
        assert (
            len(store.facts(Outcome, [Outcome(outcome_key(2), 1, tied(bytes(32), "request-2"), b"").masked().key])) == 1
        )


def test_the_upgrade_leaves_no_request_id_or_crc_in_the_files_and_the_shares_where_they_are(tmp_path):
    def files():
        return b"".join(path.read_bytes() for path in sorted(tmp_path.glob("store.sqlite*")))

    def traces(data):
        crcs = (zlib.crc32(b"case-%d" % number).to_bytes(4) for number in range(1, 201))
        return len(re.findall(rb"request-\d", data)), sum(crc in data for crc in crcs)

    with closing(used_format_1(200, 6400)) as source:
        install(1, source, tmp_path, None)
    before = files()
    assert min(traces(before)) > 150
    with open_store(tmp_path) as store:
        assert store.scrub()
        after = files()
        assert len(store.entries(range(1, 201))) == 200
    assert traces(after) == (0, 0)
    changed = sum(before[start : start + 1024] != after[start : start + 1024] for start in range(0, len(before), 1024))
    assert changed < len(before) / 1024 / 5
