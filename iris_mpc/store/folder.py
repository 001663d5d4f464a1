"""A party's data folder: who may use it, whether it is still there, and whether its disk has room."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iris_mpc.errors import ConfigError

RESERVE_BYTES = 48 << 20  # what an SQLite store keeps on the disk, so that it can go on when that is full


class DataFolder:
    """The folder of a party or a shard. It is private to its owner, and locked by one process at a time."""

    def __init__(self, path: Path, min_free_bytes: int) -> None:
        self.path, self.min_free_bytes = path, min_free_bytes
        self._lock_file = path / "lock"
        with using(path):
            self._lock = os.open(self._lock_file, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise ConfigError(f"the party is running: another process is using {path}") from None

    def is_in_place(self) -> bool:
        """False once the folder, or the lock that keeps other processes out of it, has been removed or replaced."""
        return is_named(self._lock, self._lock_file)

    def lock_name(self) -> str:
        """Names the lock among all on this machine. Whoever used the same name before has stopped."""
        status = os.fstat(self._lock)
        return f"{status.st_dev} {status.st_ino} {self.path.absolute()}"

    def free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self.path).free
        except OSError:
            return 0

    def has_room(self, for_bytes: int = 0) -> bool:
        return self.free_bytes() > self.min_free_bytes + for_bytes

    def close(self) -> None:
        os.close(self._lock)


@contextmanager
def using(path: Path) -> Iterator[None]:
    """Makes the data folder if need be. What the system refuses, now or in the block, becomes a ConfigError."""
    try:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(path, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "it is read-only for this user")
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename and Path(error.filename) != path else ""
        raise ConfigError(f"cannot use the data folder {path}: {error.strerror or error}{where}") from None


def is_named(descriptor: int, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False
