"""A whole store to rows and back, in whatever format it has, and between SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.msgpack import Decoder
from sqlalchemy import URL, Connection, MetaData, NullPool, create_engine, insert, select
from sqlalchemy.exc import DBAPIError

from iris_mpc.errors import ConfigError, StoreError, summary
from iris_mpc.store import schema
from iris_mpc.store.backup_file import BackupHeader, TableRows
from iris_mpc.store.database import migrate
from iris_mpc.store.facts import Fact
from iris_mpc.store.party_row import select_local_state, select_owner, write_local_state
from iris_mpc.store.postgres import postgres_engine
from iris_mpc.store.records import Aftermath, LocalState, unpack
from iris_mpc.store.rows import select_newest_head

_ROWS_PER_RECORD = 256
_REVISION = "alembic_version"
_FACT = Decoder[Fact](Fact)


@contextmanager
def snapshot(place: Path | URL) -> Iterator[Connection]:
    """A view of the database as it is now. It changes nothing and takes no lock that a running party needs."""
    options: dict[str, Any] = {"poolclass": NullPool, "hide_parameters": True}
    if isinstance(place, Path):
        if not place.is_file():
            raise ConfigError(f"there is no store at {place}")
        uri = f"{place.resolve().as_uri()}?mode=ro"
        engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, timeout=30), **options)
        begin = "BEGIN"
    else:
        engine, begin = postgres_engine(place, **options), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection
    except (DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
        raise StoreError(f"the database failed: {summary(getattr(error, 'orig', error))}") from None


def dump(connection: Connection) -> tuple[BackupHeader, Iterator[TableRows]]:
    """The rows are read as they are asked for. Damaged ones are among them, and are repaired after a restore."""
    tables = _tables(connection)
    if not {_REVISION, "party"} <= tables.tables.keys() or not (owner := select_owner(connection)):
        raise ConfigError("the database holds no store")
    if select_local_state(connection).rebuilt:
        raise ConfigError("the party is being rebuilt, and its store is incomplete: wait until it is ready")
    store_format = connection.execute(select(tables.tables[_REVISION])).scalar_one()

    def rows() -> Iterator[TableRows]:
        for table in (table for table in tables.sorted_tables if table.name != _REVISION):
            columns = [column for column in table.columns if column.name != "padding"]
            result = connection.execute(select(*columns).execution_options(yield_per=_ROWS_PER_RECORD))
            for page in result.partitions():
                yield TableRows(str(table.name), [str(column.name) for column in columns], list(map(list, page)))

    return BackupHeader(*owner, store_format, select_newest_head(connection)), rows()


def load(connection: Connection, header: BackupHeader, records: Iterable[TableRows], known: Aftermath) -> None:
    """Replaces the whole store within the connection's transaction, and marks it as restored.

    It stays in the backup's format until it is next opened, so the release that wrote it can still read it.
    """
    _tables(connection).drop_all(connection)
    migrate(connection, header.store_format)
    tables, padding = _tables(connection).tables, bytes(connection.info.get("page_size", 0))
    for record in records:
        rows = [dict(zip(record.columns, values, strict=True)) for values in record.values]
        if "padding" in tables[record.table].columns:
            rows = [row | {"padding": padding if _must_be_erasable(record.table, row) else b""} for row in rows]
        connection.execute(insert(tables[record.table]), rows)
    settled = select_local_state(connection).settled
    write_local_state(connection, LocalState(settled=settled, recovering=True, restored=True, aftermath=known))


def _tables(connection: Connection) -> MetaData:
    """The store's tables as the database has them, which may be in an older format."""
    tables = MetaData()
    tables.reflect(connection, only=lambda name, _: name in (*schema.metadata.tables, _REVISION))
    return tables


def _must_be_erasable(table: str, row: dict[str, Any]) -> bool:
    if table != schema.facts.name:
        return True
    fact = unpack(row["record"], _FACT)
    return not fact or fact.holds_reference
