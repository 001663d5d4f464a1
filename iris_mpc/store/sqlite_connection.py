"""Opens an SQLite database as the store needs it, even on a disk that has no byte left."""

import os
import sqlite3
from pathlib import Path

from iris_mpc.errors import ConfigError
from iris_mpc.store.sqlite_files import OpenFiles, beside
from iris_mpc.store.sqlite_journal import reuse_spare

_PAGE_BYTES = 1024  # small, as each entry is padded by one page


class SqliteConnection:
    """The driver's connection, and the files that it has open.

    Without the log's shared index, which takes room on the disk, other programs cannot read the database.
    """

    def __init__(self, file: Path, log_bytes: int, *, has_index: bool) -> None:
        is_new = not file.stat().st_size
        if not is_new:
            reuse_spare(beside(file, "reserve"), beside(file, "wal"))
        self.driver, self.has_index = sqlite3.connect(file, check_same_thread=False), has_index
        try:
            for pragma in (
                f"locking_mode={'NORMAL' if has_index else 'EXCLUSIVE'}",
                *((f"page_size={_PAGE_BYTES}", "auto_vacuum=INCREMENTAL") if is_new else ()),
                "journal_mode=WAL",
                f"journal_size_limit={log_bytes}",
                f"wal_autocheckpoint={log_bytes // 8 // _PAGE_BYTES}",
                "synchronous=FULL",
                "secure_delete=ON",
                "temp_store=MEMORY",
            ):
                self.driver.execute(f"PRAGMA {pragma}")
            self.page_bytes = self.pragma("page_size")
            self.files = OpenFiles(file, self.driver, has_index=has_index)
        except BaseException:
            self.driver.close()
            raise

    def close(self) -> None:
        self.files.close(self.driver.close)

    def pragma(self, name: str) -> int:
        return int(self.driver.execute(f"PRAGMA {name}").fetchone()[0])

    def checkpoint(self) -> tuple[int, int, int]:
        """Whether a reader was in the way, the frames in the log, and those copied. It waits for no reader."""
        patience_ms = self.pragma("busy_timeout")
        self.driver.execute("PRAGMA busy_timeout=0")
        try:
            return tuple(self.driver.execute("PRAGMA wal_checkpoint(RESTART)").fetchone())
        finally:
            self.driver.execute(f"PRAGMA busy_timeout={patience_ms}")


def connect(file: Path, log_bytes: int) -> SqliteConnection:
    """With the shared index if there is room for all of it. SQLite gives that room up whenever it closes."""
    try:
        os.close(os.open(file, os.O_CREAT | os.O_RDWR, 0o600))  # its log gets the same mode
    except OSError as error:
        raise ConfigError(f"cannot use the database {file}: {error.strerror}") from None
    try:
        connection = SqliteConnection(file, log_bytes, has_index=True)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
            raise
    else:
        if connection.files.cover_index(log_bytes // connection.page_bytes):
            return connection
        connection.close()
    return SqliteConnection(file, log_bytes, has_index=False)
