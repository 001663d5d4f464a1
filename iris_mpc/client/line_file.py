"""A file of lines that only grows, for what cannot be had again. Several processes may add to it at once."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from iris_mpc.disk import sync
from iris_mpc.errors import ConfigError

_TAIL_BYTES = 1 << 16


class LineFile:
    """A context manager. A new file is private to its owner. With `alone`, no other process may have it open so."""

    def __init__(self, path: str | os.PathLike[str], *, alone: bool = False) -> None:
        self.path, self._alone = Path(path), alone

    def __enter__(self) -> Self:
        if self.path.exists() and not self.path.is_file():
            raise ConfigError(f"{self.path} is not a regular file")
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            if self._alone:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise ConfigError(f"{self.path} is in use by another command") from None
        sync(self.path.resolve().parent)  # or a loss of power could take the new file's name
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def lines(self, max_bytes: int) -> Iterator[bytes]:
        """Those there already, without blanks and the zeros that a crash can leave. A long one comes in pieces."""
        with self.path.open("rb") as file:
            while line := file.readline(max_bytes):
                if line := line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0"):
                    yield line

    def drop_half_line(self, start: bytes) -> None:
        """Removes a last line that a crash has cut short, if it begins as this file's JSON objects do."""
        size = os.fstat(self._descriptor).st_size
        last = os.pread(self._descriptor, _TAIL_BYTES, max(size - _TAIL_BYTES, 0)).rpartition(b"\n")[2]
        if last and last.startswith(start[: len(last)]):
            try:
                json.loads(last)
            except (ValueError, RecursionError):
                os.ftruncate(self._descriptor, size - len(last))

    def append(self, lines: Sequence[bytes]) -> None:
        """Returns once the lines are on the disk. If it raises, none of them is in the file."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        size = os.fstat(self._descriptor).st_size
        try:
            data = b"".join(line + b"\n" for line in lines)
            if data and size and os.pread(self._descriptor, 1, size - 1) != b"\n":
                data = b"\n" + data  # so that a line which a crash cut short spoils no other
            while data:
                data = data[os.write(self._descriptor, data) :]
            os.fsync(self._descriptor)
        except BaseException as error:
            os.ftruncate(self._descriptor, size)
            if isinstance(error, OSError):
                raise ConfigError(f"cannot add to {self.path}: {error.strerror}") from None
            raise
        finally:
            if not self._alone:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
