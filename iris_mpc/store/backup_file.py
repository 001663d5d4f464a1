"""The file that holds a backup: a signature, records that each follow their length, and the SHA-256 of all that.

The records are MessagePack: a `BackupHeader`, and then `TableRows`. They are the same whichever database wrote them.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from iris_mpc.disk import replacing
from iris_mpc.errors import ConfigError
from iris_mpc.store.records import Head

SIGNATURE, VERSION = b"iris-mpc backup ", b"1\n"
_HASH_BYTES, _BLOCK_BYTES = 32, 1 << 20


class BackupHeader(Struct, frozen=True):
    """Whose store a backup holds, and as of when."""

    cluster_id: str
    party: int
    width: int
    store_format: str
    head: Head | None  # None if the store was empty


class TableRows(Struct, frozen=True):
    """Some rows of one table, as they were stored."""

    table: str
    columns: list[str]
    values: list[list[Any]]


def write_backup(path: Path, records: Iterable[BackupHeader | TableRows]) -> None:
    """The file is private, and gets its name only once it is whole and on the disk."""
    with replacing(path, _with_checksum(_pieces(records))):
        pass


def read_backup(file: BinaryIO) -> tuple[BackupHeader, Iterator[TableRows]]:
    """Checks the whole file first, and then reads it again as the rows are asked for. Raises ConfigError."""
    if not file.seekable() or file.read(len(SIGNATURE)) != SIGNATURE:
        raise ConfigError(f"{file.name} is not a file that `iris-mpc backup` wrote")
    end, hasher = file.seek(0, os.SEEK_END) - _HASH_BYTES, hashlib.sha256()
    file.seek(0)
    for start in range(0, end, _BLOCK_BYTES):
        hasher.update(file.read(min(_BLOCK_BYTES, end - start)))
    if file.read() != hasher.digest():
        raise ConfigError(f"{file.name} is damaged or incomplete: its checksum is wrong")
    file.seek(len(SIGNATURE))
    if file.read(len(VERSION)) != VERSION:
        raise ConfigError(f"{file.name} was written by a newer iris-mpc")

    def records() -> Iterator[bytes]:
        while file.tell() < end:
            yield file.read(int.from_bytes(file.read(4)))

    bodies = records()
    header = msgspec.msgpack.decode(next(bodies), type=BackupHeader)
    return header, (msgspec.msgpack.decode(body, type=TableRows) for body in bodies)


def _pieces(records: Iterable[BackupHeader | TableRows]) -> Iterator[bytes]:
    yield SIGNATURE + VERSION
    for body in map(msgspec.msgpack.encode, records):
        yield len(body).to_bytes(4)
        yield body


def _with_checksum(pieces: Iterable[bytes]) -> Iterator[bytes]:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
        yield piece
    yield hasher.digest()
