"""A store in SQLite: when it erases its log, draws on its reserve, and gives space back."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, create_engine, event

from iris_mpc.errors import StoreError, StoreFullError
from iris_mpc.store import database, folder, sqlite_space
from iris_mpc.store.sqlite_connection import SqliteConnection, connect
from iris_mpc.store.sqlite_files import COUNTS, beside


class SqliteDatabase(database.Database):
    """Another program may take every byte that is freed on a full disk. So the reserve is inside the store's own files.

    Two thirds of it are the log, which is kept at that size. The rest is a table of zeros, whose pages become free
    pages of the database when the disk is full.
    """

    def __init__(self, file: Path, data_folder: folder.DataFolder) -> None:
        url = URL.create("sqlite", database=str(file))
        super().__init__(create_engine(url, creator=self._connect, **database.ENGINE_OPTIONS), data_folder)
        self._file = file.resolve()  # SQLite puts its log beside the target of a link
        self._log_bytes, self._zeros_bytes = folder.RESERVE_BYTES * 2 // 3, folder.RESERVE_BYTES // 3
        self._connection: SqliteConnection | None = None
        self._has_reserve: bool | None = None
        self._next_count = 0
        event.listen(self.engine, "connect", lambda _, record: record.info.update(page_size=self._sqlite.page_bytes))
        # The driver by itself would leave reads and migrations outside the transaction.
        event.listen(self.engine, "begin", lambda _: self._sqlite.driver.execute("BEGIN"))

    def erase(self) -> bool:
        """Copies the log into the database, starts it again, and zeroes the rest of it."""
        with self._turn():
            driver, journal = self._sqlite.driver, self._sqlite.files.journal
            header, (busy, frames, _) = journal.header(), self._sqlite.checkpoint()
            if busy:
                return False
            with self.transaction():
                self._wrote = True  # a log starts again at the first write after a checkpoint
            if frames and journal.header() == header:
                return False
            with driver:
                driver.execute("BEGIN IMMEDIATE")
                journal.wipe_dead_frames()
            return True

    def keep_reserve(self, *, spend: bool) -> None:
        if spend and self._has_reserve is not False:
            with suppress(StoreFullError):
                with self.transaction() as transaction:
                    sqlite_space.free_zeros(self._sqlite, transaction)
                self._has_reserve = False
        elif not spend and not self._has_reserve and self._folder.has_room(2 * folder.RESERVE_BYTES):
            with suppress(StoreFullError), self._turn():
                self._build_reserve()

    def is_nearly_out(self) -> bool:
        with self._turn():
            return sqlite_space.free_bytes(self._sqlite) + self._folder.free_bytes() < self._zeros_bytes // 4

    @property
    def _sqlite(self) -> SqliteConnection:
        if not self._connection:
            raise StoreError("the database is not open")
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        self._refuse_to_reconnect()
        with suppress(OSError):  # release 0.1.0's reserve is as good a spare log as any
            (self._folder.path / "reserve").replace(beside(self._file, "reserve"))
        self._connection = connect(self._file, self._log_bytes)
        return self._connection.driver

    def _opened(self) -> None:
        self._sqlite.files.note_write(self._sqlite.pragma("user_version"))
        self._has_reserve = None
        if self.is_full():
            self.keep_reserve(spend=True)
        if not sqlite_space.can_shrink(self._sqlite):
            with suppress(StoreFullError), self._turn():
                sqlite_space.rewrite(self._sqlite, self._file, self._folder, most_bytes=None)

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
        super()._hang_up()

    def _check_files(self) -> None:
        super()._check_files()
        if self._connection and not self._opening:
            self._connection.files.check()

    def _before_commit(self) -> None:
        self._check_files()
        sqlite, count = self._sqlite, self._sqlite.files.count
        # Each store counts from a random number, so that another party's file is told apart too.
        self._next_count = (count + 1) % COUNTS if count else secrets.randbelow(COUNTS)
        sqlite.driver.execute(f"PRAGMA user_version={self._next_count}")
        if not sqlite.files.cover(sqlite.pragma("page_count") * sqlite.page_bytes):
            raise StoreFullError("the database failed: database or disk is full")

    def _after_commit(self) -> None:
        self._sqlite.files.note_write(self._next_count)
        super()._after_commit()

    def _means_full(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)

    def _found_full(self) -> None:
        super()._found_full()
        with suppress(sqlite3.Error, StoreError):
            self._check_files()
            self._sqlite.checkpoint()  # the next write has the whole log

    @contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            with super()._store_errors():
                yield
        except OSError as error:
            raise StoreError(f"the database failed: {self._file}: {error.strerror}") from None

    def _build_reserve(self) -> None:
        if not self._sqlite.has_index:  # there is room for it again
            position = self._position
            self._hang_up()
            self.open()
            self._position = position
        self._sqlite.files.cover_log(self._log_bytes)
        with self.transaction() as transaction:
            sqlite_space.add_zeros(self._sqlite, transaction, self._zeros_bytes)
        self._has_reserve = True

    def _give_back(self) -> bool:
        spare = sqlite_space.free_bytes(self._sqlite) - (0 if self._has_reserve else self._zeros_bytes)
        if spare < database.SPARE_BYTES:
            self._has_deleted = False
            return False
        if not sqlite_space.can_shrink(self._sqlite):
            self._has_deleted = False
            return sqlite_space.rewrite(self._sqlite, self._file, self._folder, database.REWRITE_BYTES)
        if self.is_full():  # the pages that move must fit into the log
            spare = min(spare, self._log_bytes // 4)
        with self.transaction():
            self._wrote = True
            sqlite_space.shrink(self._sqlite, spare)
        return True
