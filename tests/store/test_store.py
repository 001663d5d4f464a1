import random
import re
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from iris_mpc.errors import ConfigError, StoreError
from iris_mpc.store import schema
from iris_mpc.store.facts import Failures, Outcome, Tombstone
from iris_mpc.store.records import Changes, Checkpoint, Entry, Head, LocalState, Rollback
from iris_mpc.store.store import Store

HEAD = Head(
    batch=1,
    db_len=2,
    time=1_800_000_000,
    digest=bytes(range(32)),
    undone=((7, 8),),
    timeline=3,
    rolled_back_by=(4, 5, 6),
    refresh_left=1,
    checkpoints=(Checkpoint(batch=1, db_len=2, time=5, pinned=True),),
)
ENTRY = Entry(serial_id=1, version=1, batch=1, stamp=2**63 - 1, eyes=3, reference="fäll'\0--", own=b"own", prev=b"prev")
FACTS = [Failures(b"f", 1, 1_800_000_000, 2), Outcome(b"o", 1, b"binding", b"answer"), Tombstone((2).to_bytes(8), 1)]
CHANGES = Changes([HEAD], [ENTRY], FACTS)
MARKS = LocalState(settled=1, recovering=True, rollback=Rollback(99, 1, 3, 2, (2,)))


def open_store(folder, url=None, **other):
    return closing(Store(folder, url, **{"cluster_id": "c", "party": 0, "width": 200, "min_free_disk": 0, **other}))


def fill(store):
    with store.committing(CHANGES, 0):
        pass
    store.mark(settled=MARKS.settled, recovering=MARKS.recovering, rollback=MARKS.rollback)


def assert_filled(store):
    changes = store.changes(1, 1)
    assert (changes.heads, changes.entries, set(changes.facts)) == ([HEAD], [ENTRY], set(FACTS))
    assert (store.head(), store.local_state(), store.entries([ENTRY.serial_id])) == (HEAD, MARKS, [ENTRY])


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("postgres")() if request.param == "postgres" else None


def test_the_migrations_build_the_schema(tmp_path, url):
    with open_store(tmp_path, url) as store, store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_records_survive_reopening(tmp_path, url):
    with open_store(tmp_path, url) as store:
        fill(store)
    with open_store(tmp_path, url) as store:
        assert_filled(store)


def test_a_batch_is_written_whole_or_not_at_all(tmp_path, url):
    with open_store(tmp_path, url) as store:
        with pytest.raises(ZeroDivisionError), store.committing(CHANGES, 0):
            raise ZeroDivisionError
        assert store.changes(0, 9) == Changes()
        fill(store)
        store.undo_to(0)
        assert (store.changes(0, 9), store.head(), store.local_state().settled) == (Changes(), store.origin, 0)


def test_churn_leaves_no_deleted_share_or_reference_in_the_pages_that_sqlite_rearranges(tmp_path):
    rng, alive, deleted, db_len = random.Random(0), [], set(), 0

    def entry(serial_id, batch):
        share = b"<%06d>" % serial_id * 800
        reference = f"{random.Random(serial_id).getrandbits(30)}<{serial_id:06}>" + "x" * (serial_id % 90)
        return Entry(
            serial_id=serial_id, version=batch, batch=batch, stamp=1, eyes=3, reference=reference, own=share, prev=share
        )

    with open_store(tmp_path) as store:
        for batch in range(1, 121):
            rng.shuffle(alive)
            doomed = [alive.pop() for _ in range(min(len(alive), rng.randrange(10 if batch < 50 else 70)))]
            new = range(db_len + 1, db_len + rng.randrange(1, 60))
            entries = [entry(serial_id, batch) for serial_id in (*alive[: rng.randrange(5)], *new)]
            head = Head(batch=batch, db_len=db_len + len(new), digest=b"")
            with store.committing(Changes([head], entries, [Tombstone(s.to_bytes(8), batch) for s in doomed]), db_len):
                db_len = head.db_len
            store.settle(head)
            alive += new
            deleted.update(doomed)
        assert store.scrub()
        data = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert len(deleted) > 2000
    assert set(map(int, set(re.findall(rb"<(\d{6})>", data)))) == set(alive)


def test_an_error_does_not_quote_shares(tmp_path, url):
    secret = Changes(entries=[ENTRY.holding(b"SECRET", b"SECRET")])
    with open_store(tmp_path, url) as store:
        fill(store)
        with pytest.raises(StoreError, match=r"(?i)unique") as raised, store.committing(secret, 0):
            pass
    assert "SECRET" not in str(raised.value)
    assert b"SECRET".hex() not in str(raised.value)


@pytest.mark.parametrize("other", [{"cluster_id": "d"}, {"party": 1}, {"width": 256}])
def test_another_party_s_database_is_refused_unless_it_is_empty(tmp_path, other):
    with open_store(tmp_path, **other):
        pass
    with open_store(tmp_path) as store:
        fill(store)
    with pytest.raises(ConfigError, match=f"belongs to {next(iter(other)).removesuffix('_id')} "):
        open_store(tmp_path, **other)


def test_a_newer_format_is_refused(tmp_path):
    with open_store(tmp_path) as store, store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(ConfigError, match="newer iris-mpc"):
        open_store(tmp_path)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite").write_bytes(b"notes" * 1000)
    with pytest.raises(StoreError, match="not a database"):
        open_store(tmp_path)
    assert (tmp_path / "store.sqlite").read_bytes() == b"notes" * 1000


@pytest.mark.parametrize("url", ["hunter2", "mysql://user:hunter2@127.0.0.1/db", "sqlite://"])
def test_an_unusable_url_is_refused_without_showing_it(tmp_path, url):
    with pytest.raises(ConfigError, match="database_url") as raised:
        open_store(tmp_path, url)
    assert "hunter2" not in str(raised.value)
