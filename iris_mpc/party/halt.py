"""The halt that follows a failed check, and lasts until this party's operator lifts it.

It is a file in the data folder, so no database, backup or rebuild has a say in it. Halting and lifting are both renames
of a file that is there already, so they need no room on the disk.
"""

import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct
from msgspec.structs import replace

from iris_mpc.disk import sync
from iris_mpc.errors import summary
from iris_mpc.net.channel.channel import printable

log = structlog.get_logger()

HALTED, _LIFTED, _SPARE = "halted", "halt-lifted", "halt-spare"
_FILE_BYTES = 4096

_Party = Annotated[int, Meta(ge=0, le=2)]


class Halt(Struct, frozen=True):
    """One failed check."""

    epoch: Annotated[str, Meta(max_length=64)]  # in which it failed. Two parties that saw it have one halt, not two
    seen: str
    seen_by: _Party
    time: Annotated[int, Meta(ge=0, lt=2**37)]
    told_by: _Party | None = None  # None at the party that saw it

    def describe(self) -> str:
        first, second = (party for party in range(3) if party != self.seen_by)
        hearsay = "" if self.told_by is None else f" (party {self.told_by} says so, which cannot be verified here)"
        return (
            f"party {self.seen_by} saw a check on parties {first} and {second} fail at "
            f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M:%S} UTC{hearsay}: {self.seen}"
        )

    def reason(self) -> str:
        """What was seen, and what to do."""
        return f"halted: {self.describe()}. Find the cause with the other operators, and then run `iris-mpc lift-halt`"


def read_halt(data_dir: Path, party: int, name: str = HALTED) -> Halt | None:
    """The file's presence is the halt, so one that is damaged halts all the same."""
    try:
        return msgspec.json.decode((data_dir / name).read_bytes(), type=Halt)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError):
        damaged = Halt("", "the record of it cannot be read, and the log has the details", party, 0)
        return damaged if os.path.lexists(data_dir / name) else None


def lift_halt(data_dir: Path, party: int) -> Halt | None:
    """Returns the halt that was lifted, if there was one. The party may be running."""
    if halt := read_halt(data_dir, party):
        _move(data_dir / HALTED, data_dir / _LIFTED)
    return halt


class Halts:
    """Whether this party is halted. It keeps the first failed check that it sees or is told of. Any thread may use it.

    It takes a peer's word, since it cannot tell who lies, and any one party can stop the service anyway.
    """

    def __init__(self, data_dir: Path, party: int) -> None:
        self._folder, self._party, self._lock = data_dir, party, threading.RLock()
        self._halt: Halt | None = None
        self._write_failed = False
        self._set_room_aside()

    def current(self) -> Halt | None:
        """Notices a lifting, and writes the halt again if its file could not be written or has gone otherwise."""
        with self._lock:
            if stored := read_halt(self._folder, self._party):
                self._halt = stored
            elif self._halt and self._is_lifted(self._halt):
                log.warning("the operator has lifted the halt", seen=self._halt.describe())
                self._halt = None
                self._set_room_aside()
            elif self._halt:
                self._store(self._halt)
            return self._halt

    def saw(self, epoch: str, seen: str) -> None:
        """A check has failed here, in this process or a shard's."""
        self._begin(Halt(epoch, printable(seen), self._party, int(time.time())))

    def notice(self) -> bytes:
        """What the peers are told at a meeting. Empty unless this party is halted."""
        return msgspec.json.encode(halt) if (halt := self.current()) else b""

    def hear(self, peer: int, notice: bytes) -> None:
        try:
            halt = msgspec.json.decode(notice, type=Halt)
        except (msgspec.DecodeError, ValueError, RecursionError):
            halt = Halt("", "its account of it cannot be read", peer, int(time.time()))
        self._begin(replace(halt, epoch=printable(halt.epoch), seen=printable(halt.seen), told_by=peer))

    def _begin(self, halt: Halt) -> None:
        with self._lock:
            if not self.current() and not self._is_lifted(halt):
                self._halt = halt
                self._store(halt)
                log.error("a check has failed, and the cluster is halted", reason=halt.reason())

    def _is_lifted(self, halt: Halt) -> bool:
        """A peer whose operator comes later still tells of a halt that has been lifted here."""
        lifted = read_halt(self._folder, self._party, _LIFTED)
        return lifted is not None and lifted.epoch == halt.epoch

    def _store(self, halt: Halt) -> None:
        with suppress(OSError):  # an empty or blank file halts too
            _fill(self._folder / _SPARE, msgspec.json.encode(halt))
        try:
            _move(self._folder / _SPARE, self._folder / HALTED)
            self._write_failed = False
        except OSError as error:
            if not self._write_failed:
                log.error("the halt cannot be written down yet, and holds all the same", reason=summary(error))
            self._write_failed = True

    def _set_room_aside(self) -> None:
        if not os.path.lexists(self._folder / _SPARE):
            with suppress(OSError):
                _fill(self._folder / _SPARE, b"")


def _fill(file: Path, data: bytes) -> None:
    """Writes in place, over the blocks that the file has."""
    with os.fdopen(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600), "wb", buffering=0) as opened:
        opened.write(data.ljust(_FILE_BYTES))
        os.fsync(opened.fileno())


def _move(source: Path, target: Path) -> None:
    source.replace(target)
    sync(target.parent)
