"""The control socket, through which an operator's commands reach the party that is running on this machine.

It is HTTP on a Unix socket that only the party's user can open: POST /<command>, with JSON both ways.
"""

import fcntl
import os
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import msgspec
import structlog
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from iris_mpc.cluster.names import with_names
from iris_mpc.config.settings import Settings
from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError, summary
from iris_mpc.service.logs import redacted
from iris_mpc.store.folder import using

log = structlog.get_logger()

SOCKET = "control.sock"
_LOCK = "control.lock"
_MAX_PATH_BYTES = 100  # of a Unix socket's address
_LEAST_TIMEOUT_S = 5  # a healthy party may take a moment
_STATUSES: dict[type[IrisMpcError], int] = {ConfigError: 400, UnreachableError: 503, IrisMpcError: 409}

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
        raise {status: error for error, status in _STATUSES.items()}.get(response.status, IrisMpcError)(
            with_names(body.decode(), settings.cluster)
        )
    return msgspec.json.decode(body)


def control_app(commands: Mapping[str, Handler], count_failure: Callable[[], object]) -> Starlette:
    """Every error reaches the caller. One that nobody expected is also logged and counted."""

    async def run(request: Request) -> Response:
        with request.state.busy():
            try:
                reply = await commands[request.url.path[1:]](msgspec.json.decode(await request.body()))
            except IrisMpcError as error:
                return Response(str(error), _STATUSES.get(type(error), 409))
            except Exception as error:
                count_failure()
                log.exception("a command has failed", command=request.url.path[1:])
                cause = f"{type(error).__name__}: {redacted(summary(error))}"
                return Response(f"the command failed in the party, whose log has the details ({cause})", 500)
        return Response(msgspec.json.encode(reply))

    return Starlette(routes=[Route(f"/{name}", run, methods=["POST"]) for name in commands])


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
