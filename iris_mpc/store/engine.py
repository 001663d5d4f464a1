"""Chooses between SQLite and PostgreSQL."""

from pathlib import Path
from typing import TypeAlias

from pydantic import SecretStr
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from iris_mpc.errors import ConfigError
from iris_mpc.store.database import Database
from iris_mpc.store.folder import DataFolder
from iris_mpc.store.postgres import PostgresDatabase
from iris_mpc.store.sqlite import SqliteDatabase

DatabaseUrl: TypeAlias = SecretStr | str | None


def locate(database_url: DatabaseUrl, data_dir: Path) -> Path | URL:
    """An SQLite file, or the URL of a PostgreSQL database."""
    if not database_url:
        return data_dir / "store.sqlite"
    try:
        url = make_url(database_url if isinstance(database_url, str) else database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise ConfigError("database_url is not a URL such as postgresql://user@host/database") from None
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return Path(url.database)
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url
    raise ConfigError("database_url must name a PostgreSQL database or an SQLite file")


def choose_database(database_url: DatabaseUrl, folder: DataFolder) -> Database:
    """It is not yet open."""
    place = locate(database_url, folder.path)
    return SqliteDatabase(place, folder) if isinstance(place, Path) else PostgresDatabase(place, folder)
