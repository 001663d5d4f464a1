"""Whether a party's database is there and can be used. It takes no lock and writes nothing."""

import os
from pathlib import Path

from sqlalchemy import URL, NullPool
from sqlalchemy.exc import DBAPIError

from iris_mpc.config.settings import Settings
from iris_mpc.errors import StoreError
from iris_mpc.store.engine import locate
from iris_mpc.store.postgres import postgres_engine
from iris_mpc.store.sqlite_files import beside


def check_database(settings: Settings) -> str:
    """Returns what was found. Raises StoreError or ConfigError if the party could not serve from it."""
    place = locate(settings.database_url, settings.data_dir)
    return _check_file(place) if isinstance(place, Path) else _check_server(place)


def _check_file(file: Path) -> str:
    if not file.exists():
        if any(beside(file, suffix).exists() for suffix in ("wal", "reserve")):
            raise StoreError(
                f"{file} has been removed: stop the party, and put the file back or run `iris-mpc recover`"
            )
        return f"{file} will be made at the first start"
    if not file.is_file() or not os.access(file, os.R_OK | os.W_OK):
        raise StoreError(f"{file} is not a file that this user can write to")
    return f"{file} is in place"


def _check_server(url: URL) -> str:
    try:
        with postgres_engine(url, poolclass=NullPool).connect() as connection:
            tls = connection.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar()
    except DBAPIError as error:
        raise StoreError(str(error.orig).partition("\n")[0]) from None
    return f"PostgreSQL answers and takes writes, {'with' if tls else 'without'} TLS"
