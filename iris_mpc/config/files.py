"""Writing the files that operators keep: keys, credentials and settings."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from iris_mpc.cluster.toml import read_toml
from iris_mpc.config.sources import NO_FILE, flatten
from iris_mpc.disk import replacing
from iris_mpc.errors import ConfigError

PRIVATE, PUBLIC = 0o600, 0o644


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists already, and is not overwritten")


def write(path: Path, text: str, mode: int = PRIVATE) -> None:
    with replacing(path, [text.encode()]) as new:
        new.chmod(mode)


def rewrite(path: Path, text: str, check: Callable[[Path], object] = Path.stat) -> None:
    """Replaces the content of a file, unless `check` raises on the new one. It keeps its owner and permissions."""
    with replacing(path.resolve(), [text.encode()]) as new:
        copy_access(path, new)
        try:
            check(new)
        except ConfigError as error:
            raise ConfigError(f"{path} is unchanged: {str(error).replace(f'{new}: ', '')}") from None


def copy_access(model: Path, path: Path) -> None:
    """So that a party that runs as its own user can still read what root has written for it."""
    status = model.stat()
    os.chown(path, status.st_uid, status.st_gid)
    path.chmod(status.st_mode & 0o777)


def edit_toml(path: Path, changes: Mapping[str, Any], check: Callable[[Path], object] = read_toml) -> None:
    """Sets values in nested tables and keeps the rest of the file, comments included. None removes a key."""
    if path.name == NO_FILE:
        raise ConfigError("this command edits the party's settings file: name one with --config. It may be empty")
    read_toml(path)  # for its error messages
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    for (*tables, name), value in flatten(changes):
        table: Any = document
        for step in tables:
            table = table.setdefault(step, {})
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    rewrite(path, tomlkit.dumps(document), check)
