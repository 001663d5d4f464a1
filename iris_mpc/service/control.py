"""The control socket, through which an operator's commands reach the party that is running on this machine.

It is HTTP on a Unix socket that only the party's user can open: POST /<command>, with JSON both ways.
"""

import fcntl
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import msgspec

from iris_mpc.cluster.names import with_names
from iris_mpc.config.settings import Settings
from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError
from iris_mpc.store.folder import using

SOCKET = "control.sock"
_LOCK = "control.lock"
_MAX_PATH_BYTES = 100  # of a Unix socket's address
_LEAST_TIMEOUT_S = 5  # a healthy party may take a moment
STATUSES: dict[type[IrisMpcError], int] = {ConfigError: 400, UnreachableError: 503, IrisMpcError: 409}

Handler = Callable[[Any], Awaitable[object]]  # from a command's decoded argument to its reply


class NotRunningError(UnreachableError):
    """Nothing listens on the data folder's socket."""


def call(settings: Settings, command: str, argument: object = None, timeout_s: float | None = None) -> Any:
    """Runs a command in the party and waits for it. Raises the party's error, or UnreachableError."""
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(None if timeout_s is None else max(timeout_s, _LEAST_TIMEOUT_S))
        try:
            with _address(settings.data_dir) as address:
                connection.sock.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotRunningError(f"no party is running on {settings.data_dir}") from None
        except OSError as error:
            raise ConfigError(f"cannot use the data folder {settings.data_dir}: {error.strerror}") from None
        try:
            connection.request("POST", f"/{command}", msgspec.json.encode(argument))
            response = connection.getresponse()
            body = response.read()
        except (OSError, HTTPException) as error:
            how = "did not answer in time" if isinstance(error, TimeoutError) else "stopped before it answered"
            raise UnreachableError(f"party {settings.party} {how}") from None
    if response.status != 200:
        raise {status: error for error, status in STATUSES.items()}.get(response.status, IrisMpcError)(
            with_names(body.decode(), settings.cluster)
        )
    return msgspec.json.decode(body)


@contextmanager
def claim(data_dir: Path) -> Iterator[socket.socket]:
    """The listening socket. Raises ConfigError, and touches nothing, if a party is running on this folder."""
    with using(data_dir):
        lock = (data_dir / _LOCK).open("a")
    with lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"{data_dir} is in use: a party is running on it already") from None
        path = data_dir / SOCKET
        path.unlink(missing_ok=True)
        with _address(data_dir) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen()
        listener.setblocking(False)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _address(data_dir: Path) -> Iterator[str]:
    """The socket's path. That of a deep folder is too long for an address, so it goes through a descriptor."""
    with ExitStack() as stack:
        path = str(data_dir / SOCKET)
        if len(os.fsencode(path)) > _MAX_PATH_BYTES:
            folder = os.open(data_dir, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            path = f"/proc/self/fd/{folder}/{SOCKET}"
        yield path
