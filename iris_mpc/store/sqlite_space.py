"""The room inside an SQLite file: holding some in reserve as a table of zeros, and giving free pages back."""

import time
from pathlib import Path

import structlog
from sqlalchemy import Connection

from iris_mpc.store import database, folder
from iris_mpc.store.sqlite_connection import SqliteConnection

log = structlog.get_logger()

_TABLE = "reserve"
_INCREMENTAL = 2  # a value of auto_vacuum
_STEP_S = 0.1
_PAGES_PER_MOVE = 32


def add_zeros(sqlite: SqliteConnection, transaction: Connection, size: int) -> None:
    if not _holds_zeros(sqlite):
        transaction.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {_TABLE} (zeros BLOB)")
        transaction.exec_driver_sql(f"INSERT INTO {_TABLE} VALUES (zeroblob(?))", (size,))


def free_zeros(sqlite: SqliteConnection, transaction: Connection) -> None:
    if _holds_zeros(sqlite):
        sqlite.driver.execute("PRAGMA secure_delete=OFF")  # it would only fill the log
        try:
            transaction.exec_driver_sql(f"DELETE FROM {_TABLE}")
        finally:
            sqlite.driver.execute("PRAGMA secure_delete=ON")


def free_bytes(sqlite: SqliteConnection) -> int:
    return sqlite.pragma("freelist_count") * sqlite.page_bytes


def can_shrink(sqlite: SqliteConnection) -> bool:
    """A file of release 0.1.0 cannot, until it has been rewritten."""
    return sqlite.pragma("auto_vacuum") == _INCREMENTAL


def shrink(sqlite: SqliteConnection, size: int) -> None:
    """For a moment, moves pages from the end of the file into free ones. The next checkpoint cuts off their places."""
    deadline, goal = time.monotonic() + _STEP_S, sqlite.pragma("freelist_count") - size // sqlite.page_bytes
    while (left := sqlite.pragma("freelist_count") - goal) > 0 and time.monotonic() < deadline:
        sqlite.driver.execute(f"PRAGMA incremental_vacuum({min(left, _PAGES_PER_MOVE)})").fetchall()


def rewrite(sqlite: SqliteConnection, file: Path, data_folder: folder.DataFolder, most_bytes: int | None) -> bool:
    """Makes the file one that can shrink, if a quarter of it is free and there is room. Returns whether it has."""
    free, size = free_bytes(sqlite), sqlite.pragma("page_count") * sqlite.page_bytes
    needed = size - free
    if 4 * free < size or free < database.SPARE_BYTES or needed > (most_bytes or needed):
        return False
    if not data_folder.has_room(2 * needed + folder.RESERVE_BYTES):
        return False
    log.info("rewriting the database, to give space back", megabytes=needed >> 20)
    directory = str(file.parent).replace("'", "''")  # the temporary copy holds shares
    for pragma in ("auto_vacuum=INCREMENTAL", "temp_store=FILE", f"temp_store_directory='{directory}'"):
        sqlite.driver.execute(f"PRAGMA {pragma}")
    try:
        sqlite.driver.execute("VACUUM")
    finally:
        sqlite.driver.execute("PRAGMA temp_store_directory=''")
        sqlite.driver.execute("PRAGMA temp_store=MEMORY")
        sqlite.files.note_write(sqlite.files.count)
    return True


def _holds_zeros(sqlite: SqliteConnection) -> bool:
    exists = sqlite.driver.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_TABLE,)).fetchall()
    return bool(exists and sqlite.driver.execute(f"SELECT 1 FROM {_TABLE}").fetchall())
