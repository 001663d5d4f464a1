from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError
from iris_mpc.tools.trial import free_base_port
from iris_mpc.upstream.migration.calls import RowAnswer
from iris_mpc.upstream.migration.changes import changed_rows
from iris_mpc.upstream.migration.journal import CopyJournal
from iris_mpc.upstream.migration.source import Source
from tests.support import upstream_encoder as encoder
from tests.support.model import person

TABLE = encoder.rows([person(1)] * 3)[0]


def test_finds_its_own_schema_and_cannot_write(postgres):
    url = postgres()
    for party in range(3):
        encoder.write_table(url, TABLE[: party + 1], f"SMPC_prod_{party}")
    source = Source(url.replace("postgresql:", "postgres:"), None, 1)
    assert (source.schema, source.total) == ("SMPC_prod_1", 2)
    assert source.read([2])[2].codes == TABLE[1]["left_code"] + TABLE[1]["right_code"]
    with pytest.raises(UnreachableError, match="read-only"), source._connect() as connection:
        connection.execute(text('DELETE FROM "SMPC_prod_1".irises'))
    source.close()

    with pytest.raises(ConfigError, match="schema SMPC_prod_2 is party 2's, and this is party 1"):
        Source(url, "SMPC_prod_2", 1)
    encoder.write_table(url, TABLE, odd := 'a "b"; %s :x_1')
    for schema in (None, "smpc_prod_1"):
        with pytest.raises(ConfigError, match=r"name party 1's schema with --schema; irises is in .*SMPC_prod_1"):
            Source(url, schema, 1)
    source = Source(url, odd, 1)
    assert source.total == 3
    source.close()


def test_a_file_is_opened_read_only_and_may_shrink(tmp_path):
    url = encoder.write_table(f"sqlite:///{tmp_path}/old #1 ü.db", TABLE)
    source = Source(url, None, 0)
    with pytest.raises(UnreachableError, match="readonly"), source._connect() as connection:
        connection.execute(text("DELETE FROM irises"))
    encoder.write_table(url, TABLE[:2])
    assert (list(source.read([1, 2, 3])), source.total, source.count()) == ([1, 2], 3, 2)


@pytest.mark.parametrize("database", ["postgres", "sqlite", "sqlite without version_id"])
def test_only_changed_rows_are_found(request, tmp_path, database):
    schema = "SMPC_prod_0" if database == "postgres" else None
    url = request.getfixturevalue("postgres")() if schema else f"sqlite:///{tmp_path}/old.db"
    table, (other,) = encoder.rows([person(1)] * 6)[0], encoder.rows([person(1)], seed=1)[0]
    encoder.write_table(url, table, schema)
    versioned = "without" not in database
    if not versioned:
        encoder.execute(url, "ALTER TABLE irises DROP COLUMN version_id")
    with closing(Source(url, None, 0)) as source, closing(CopyJournal(tmp_path)) as journal:
        journal.enter([(RowAnswer(row, "stored"), found.mark) for row, found in source.read(range(1, 6)).items()], 0, 5)
        assert list(changed_rows(source, journal, 6)) == [6]
        encoder.execute(url, "UPDATE irises SET right_code = :right_code WHERE id = 2", schema, other)
        encoder.execute(url, "UPDATE irises SET left_mask = left_mask WHERE id = 3", schema)
        if versioned:
            encoder.execute(url, "UPDATE irises SET version_id = 1 WHERE id = 4", schema)
        assert list(changed_rows(source, journal, 6)) == ([2, 4, 6] if versioned else [2, 6])
        assert [journal.is_ahead_of(*state) for state in [(0, 5), (0, 4), (1, 9)]] == [False, True, True]
        if schema:
            encoder.execute(url, "CREATE TABLE ingested_requests AS SELECT NULL::timestamptz AS persisted_at", schema)
            assert source.unanswered() == {"ingested_requests": 1}


def test_the_timeout_covers_a_locked_table(postgres):
    url = encoder.write_table(postgres(), TABLE, "SMPC_prod_0")
    with closing(Source(url, None, 0, timeout_s=0.2)) as source, psycopg.connect(url) as other:
        other.execute('LOCK TABLE "SMPC_prod_0".irises')
        for blocked in (lambda: source.read([1]), lambda: Source(url, None, 0, timeout_s=0.2)):
            with pytest.raises(UnreachableError, match="lock timeout"):
                blocked()


@pytest.mark.parametrize(
    ("table", "message"),
    [([], "is empty"), (TABLE[1:], "gaps: 2 rows, with ids from 2 to 3"), (TABLE[::2], "gaps: 2 rows")],
)
def test_refuses_a_table_with_gaps(tmp_path, table, message):
    with pytest.raises(ConfigError, match=message):
        Source(encoder.write_table(f"sqlite:///{tmp_path}/old.db", table), None, 0)


def test_a_wrong_address_is_named_without_its_password(tmp_path):
    (tmp_path / "empty.db").touch()
    for url, message in [
        ("hunter2", "not a database URL"),
        ("nosuch://user:hunter2@127.0.0.1/db", "not a database URL"),
        (f"sqlite:///{tmp_path}/missing.db", "is not a file"),
        (f"sqlite:///{tmp_path}/empty.db", "has no table irises"),
        (f"postgresql://user:hunter2@127.0.0.1:{free_base_port()}/db", "cannot read the source database"),
    ]:
        with pytest.raises(IrisMpcError, match=message) as caught:
            Source(url, None, 0)
        assert "hunter2" not in str(caught.value)
    assert not (tmp_path / "missing.db").exists()


def test_a_server_on_another_machine_must_have_tls(monkeypatch):
    def connect(*_, **given):
        raise psycopg.OperationalError(f"sslmode is {given.get('sslmode')}")

    monkeypatch.delenv("PGSSLMODE", raising=False)
    monkeypatch.setattr(psycopg, "connect", connect)
    with pytest.raises(UnreachableError, match="sslmode is verify-full"):
        Source("postgresql://reader@db.invalid/iris", None, 0)


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_an_sqlite_table_is_untouched_until_somebody_writes(tmp_path, journal_mode):
    url = encoder.write_table(f"sqlite:///{tmp_path}/old.db", TABLE)
    encoder.execute(url, f"PRAGMA journal_mode = {journal_mode}")
    with closing(Source(url, None, 0)) as source:
        source.read([1, 2])
        assert source.is_untouched()
        encoder.write_rows(url, [encoder.rows([person(2)])[0][0]])
        assert not source.is_untouched()
