"""The control socket, through which an operator's commands reach the party that is running on this machine."""

import asyncio
import fcntl
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError
from iris_mpc.server.settings import Settings

SOCKET = "control.sock"
_LOCK = "control.lock"
_MAX_PATH_BYTES = 100  # of a Unix socket's address
_READ_TIMEOUT_S = 10
_MAX_CALL_BYTES = 16 * 2**20
_ERRORS = {error.__name__: error for error in (ConfigError, UnreachableError)}  # each has its own exit status


class Call(msgspec.Struct, forbid_unknown_fields=True):
    command: str
    argument: int | None = None
    data: bytes = b""


class Reply(msgspec.Struct):
    result: dict[str, Any] = {}
    error: str | None = None
    error_type: str = ""


Handler = Callable[[Call], Awaitable[dict[str, Any]]]


def call(settings: Settings, command: str, argument: int | None = None, data: bytes = b"") -> dict[str, Any]:
    """Runs a command in the party and waits for it. Raises the party's error, or UnreachableError."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with _address(settings.data_dir) as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            raise UnreachableError(f"no party is running on {settings.data_dir}") from None
        try:
            connection.sendall(msgspec.json.encode(Call(command, argument, data)) + b"\n")
            with connection.makefile("rb") as stream:
                reply = msgspec.json.decode(stream.readline(), type=Reply)
        except (ConnectionError, msgspec.DecodeError):
            raise UnreachableError(f"party {settings.party} stopped before it answered") from None
    if reply.error is not None:
        raise _ERRORS.get(reply.error_type, IrisMpcError)(reply.error)
    return reply.result


@contextmanager
def claim(data_dir: Path) -> Iterator[socket.socket]:
    """The listening socket. Raises ConfigError, and touches nothing, if a party is running on this folder."""
    data_dir.mkdir(0o700, parents=True, exist_ok=True)
    with (data_dir / _LOCK).open("a") as lock, socket.socket(socket.AF_UNIX) as listener:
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
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@asynccontextmanager
async def serving(listener: socket.socket, handler: Handler) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, msgspec.DecodeError, asyncio.CancelledError):
            request = msgspec.json.decode(await asyncio.wait_for(reader.readline(), _READ_TIMEOUT_S), type=Call)
            writer.write(msgspec.json.encode(await _reply(handler, request)) + b"\n")
            await writer.drain()
        writer.close()

    server = await asyncio.start_unix_server(answer, sock=listener, limit=_MAX_CALL_BYTES)
    try:
        yield
    finally:
        server.close()


async def _reply(handler: Handler, request: Call) -> Reply:
    try:
        return Reply(await handler(request))
    except IrisMpcError as error:
        return Reply(error=str(error), error_type=type(error).__name__)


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
