"""Writing the files that operators keep: keys, credentials and settings."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from iris_mpc.cluster import read_toml
from iris_mpc.errors import ConfigError
from iris_mpc.server.layers import flatten

PRIVATE, PUBLIC = 0o600, 0o644


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists already, and is not overwritten")


def write(path: Path, text: str, mode: int = PRIVATE) -> None:
    """Replaces the file in one step, so that a reload never reads half of it and nobody else ever could."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".new-", delete=False) as file:
        file.write(text)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    Path(file.name).replace(path)


def rewrite(path: Path, text: str) -> None:
    """Replaces the content of a file, which keeps its owner and permissions."""
    path = path.resolve()
    before = path.stat()
    write(path, text, before.st_mode & 0o777)
    os.chown(path, before.st_uid, before.st_gid)


def edit_toml(path: Path, changes: Mapping[str, Any]) -> None:
    """Sets values in nested tables and keeps the rest of the file, comments included. None removes a key."""
    read_toml(path)  # for its error messages
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    for (*tables, name), value in flatten(changes):
        table: Any = document
        for step in tables:
            if step not in table:
                table[step] = {}
            table = table[step]
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    rewrite(path, tomlkit.dumps(document))
