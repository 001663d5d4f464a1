"""Reads one party's tables. It only ever selects, on a read-only connection where the database has those."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    LargeBinary,
    column,
    create_engine,
    func,
    inspect,
    literal,
    literal_column,
    make_url,
    null,
    select,
    table,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from iris_mpc.errors import ConfigError, UnreachableError
from iris_mpc.store.postgres_tls import require_tls
from iris_mpc.upstream.galois import CODE_BYTES

TABLE = "irises"
_CODES = ("left_code", "right_code")
_SAMPLE_BYTES = 16  # of each code share, which is random and wholly new after any change
_FOREVER_S = 10**6
# By table, what makes a row a request that upstream has taken from its queue and not answered.
_UNANSWERED = {
    "ingested_requests": column("persisted_at").is_(None),
    "modifications": column("status") == "IN_PROGRESS",
}


class Mark(NamedTuple):
    """Tells one state of a row from another."""

    content: int  # a hash of its `version_id` and of the start of its shares
    write: int | None  # PostgreSQL's transaction that last wrote it


class SourceRow(NamedTuple):
    codes: bytes | None  # the left and the right share; None if it lacks one of the right size
    version: int
    mark: Mark


class Source:
    """One party's table in upstream's database. `total` is its length when it was opened."""

    def __init__(self, url: str, schema: str | None, party: int, timeout_s: float | None = None) -> None:
        """Raises ConfigError unless the table looks like this party's, with serial ids from 1 and no gaps.

        Every method raises UnreachableError if the database fails, or stays locked for `timeout_s`.
        """
        self._timeout_s = _FOREVER_S if timeout_s is None else min(timeout_s, _FOREVER_S)
        self._engine = _open(url, self._timeout_s)
        self._watcher: Connection | None = None  # SQLite counts others' writes for each connection
        try:
            self._opened_at = self._data_version()
            with self._connect() as connection:
                self.schema = _find_schema(connection, schema, party)
                self._describe(connection)
            self.total = self.count()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._engine.dispose()

    def is_untouched(self) -> bool:
        """Whether it is sure that nothing has been written since it was opened. Only SQLite can tell."""
        return self._opened_at is not None and self._data_version() == self._opened_at

    def read(self, ids: Sequence[int]) -> dict[int, SourceRow]:
        """Those of these rows that exist."""
        found = self._select(self._id.in_(ids), self._version, self._write, *self._codes)
        return {
            row: SourceRow(
                b"".join(codes) if all(map(_is_share, codes)) else None, version, Mark(_hash(version, codes), write)
            )
            for row, version, write, *codes in found
        }

    def writes(self, first: int, last: int) -> dict[int, int | None]:
        """Each row's `Mark.write`, which is read without touching its shares. Empty where the database has none."""
        return dict(self._select(self._id.between(first, last), self._write)) if self._has_writes else {}

    def contents(self, ids: Sequence[int]) -> dict[int, int]:
        """Each row's `Mark.content`."""
        samples = (func.substr(code, 1, _SAMPLE_BYTES, type_=LargeBinary) for code in self._codes)
        found = self._select(self._id.in_(ids), self._version, *samples)
        return {row: _hash(version, codes) for row, version, *codes in found}

    def count(self) -> int:
        query = select(func.count(), func.min(self._id), func.max(self._id)).select_from(self._table)
        with self._connect() as connection:
            count, lowest, highest = connection.execute(query).one()
        if not count:
            raise ConfigError(f"{TABLE} is empty")
        if (lowest, highest) != (1, count):
            raise ConfigError(f"{TABLE} has gaps: {count:,} rows, with ids from {lowest} to {highest}")
        return int(count)

    def unanswered(self) -> dict[str, int]:
        """By table, the requests that upstream holds and has not answered. No queue has them any more."""
        with self._connect() as connection:
            counts = {
                name: connection.scalar(select(func.count()).select_from(table(name, schema=self.schema)).where(test))
                for name, test in _UNANSWERED.items()
                if inspect(connection).has_table(name, self.schema)
            }
        return {name: count for name, count in counts.items() if count}

    def _data_version(self) -> int | None:
        if self._engine.dialect.name != "sqlite":
            return None
        with _readable():
            self._watcher = self._watcher or self._engine.connect()
            return int(self._watcher.exec_driver_sql("PRAGMA data_version").scalar_one())

    def _describe(self, connection: Connection) -> None:
        inspector = inspect(connection)
        names = {found["name"] for found in inspector.get_columns(TABLE, self.schema)}
        if missing := [name for name in ("id", *_CODES) if name not in names]:
            raise ConfigError(f"{TABLE} has no column {missing[0]}")
        self._table = table(TABLE, schema=self.schema)
        self._id: ColumnElement[Any] = column("id")
        self._codes = [column(name, LargeBinary) for name in _CODES]
        self._version = func.coalesce(column("version_id"), 0) if "version_id" in names else literal(0)
        self._has_writes = connection.dialect.name == "postgresql" and TABLE in inspector.get_table_names(self.schema)
        self._write: ColumnElement[Any] = literal_column("xmin::text::bigint") if self._has_writes else null()

    def _select(self, where: ColumnElement[bool], *columns: ColumnElement[Any]) -> Sequence[Any]:
        with self._connect() as connection:
            return connection.execute(select(self._id, *columns).select_from(self._table).where(where)).all()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with _readable(), self._engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                milliseconds = str(max(1, round(1000 * self._timeout_s)))
                connection.execute(select(func.set_config("lock_timeout", milliseconds, True)))
            elif connection.dialect.name == "sqlite":  # halves the time that it takes to look for changes
                connection.exec_driver_sql(f"PRAGMA mmap_size = {2**31}")
            yield connection


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        summary = str(error.orig).partition("\n")[0]  # later lines may quote a row
        raise UnreachableError(f"cannot read the source database: {summary}") from None


def _is_share(code: object) -> bool:
    return isinstance(code, bytes) and len(code) == CODE_BYTES


def _hash(version: int, codes: Sequence[object]) -> int:
    samples = [code[:_SAMPLE_BYTES] if isinstance(code, bytes) else None for code in codes]
    return int.from_bytes(hashlib.blake2b(repr((version, samples)).encode(), digest_size=8).digest(), signed=True)


def _open(text: str, timeout_s: float) -> Engine:
    try:
        url = make_url(text)
        if url.get_backend_name() == "sqlite":
            if not (file := Path(url.database or "")).is_file():
                raise ConfigError(f"--from: {file} is not a file")
            url = url.set(database=file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})
            return create_engine(url, connect_args={"timeout": timeout_s})
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "postgresql" and "connect_timeout" not in url.query:
            url = url.update_query_dict({"connect_timeout": "10"})
        require_tls(engine := create_engine(url, pool_pre_ping=True, execution_options={"postgresql_readonly": True}))
        return engine
    except (ArgumentError, ValueError):
        raise ConfigError("--from is not a database URL such as postgresql://user@host/database") from None
    except ImportError as error:
        raise ConfigError(f"--from needs the driver {error.name}; for PostgreSQL, pip install '.[postgres]'") from None


def _find_schema(connection: Connection, wanted: str | None, party: int) -> str:
    """Upstream's schema names end in the party's number."""
    inspector = inspect(connection)
    found = [schema for schema in inspector.get_schema_names() if inspector.has_table(TABLE, schema)]
    others = tuple(f"_{other}" for other in range(3) if other != party)
    fitting = [schema for schema in found if wanted in (None, schema) and not schema.endswith(others)]
    if len(fitting) == 1:
        return fitting[0]
    if not found:
        raise ConfigError(f"the source database has no table {TABLE}")
    if wanted in found:
        raise ConfigError(f"schema {wanted} is party {wanted[-1]}'s, and this is party {party}")
    raise ConfigError(f"name party {party}'s schema with --schema; {TABLE} is in {', '.join(found)}")
