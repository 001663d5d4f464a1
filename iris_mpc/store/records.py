"""What the store holds. Every record names the batch that wrote it, and none is changed afterwards.

So undoing a batch is deleting its records, and repairing a party is copying them.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeVar

import msgspec
import xxhash
from msgspec import Struct

from iris_mpc.api import DEFAULT_ORGANISATION
from iris_mpc.store.facts import Fact
from iris_mpc.store.progress import Departure, Rescreen

T = TypeVar("T")

CHECKSUM_BYTES = 8


class View(Struct, frozen=True, kw_only=True):
    """The database as it was after one batch."""

    batch: int = 0
    db_len: int = 0
    time: int = 0  # seconds since 1970, as the three agreed them
    undone: tuple[tuple[int, int], ...] = ()  # the first and last batch of each stretch that was rolled back

    def includes(self, batch: int) -> bool:
        return batch <= self.batch and not any(first <= batch <= last for first, last in self.undone)


class Checkpoint(View, frozen=True, kw_only=True):
    """A view whose entries are kept, so that the cluster can return to it."""

    pinned: bool  # kept until an operator releases it
    owner: int | None = None  # the party whose operator pinned it. A rollback's backup and those of format 1 have none


class Wish(Struct, frozen=True):
    """One operator's command, which is carried out when a second gives it too."""

    party: int
    command: bytes  # as MessagePack
    words: str  # for the command line
    time: int


PauseCause = Literal["answers", "near_misses", "refuted_flags", "broken_batches", "dodged_audits"]


class Pause(Struct, frozen=True):
    """A client has used up an allowance, and may not search until that has refilled or operators lift this."""

    client: str
    batch: int  # that began it
    until: int
    cause: PauseCause
    serial_id: int | None  # whom it concerns. No client is told.


class Head(View, frozen=True, kw_only=True):
    """All public state after one batch. It is equal at the three parties."""

    digest: bytes
    timeline: int = 0
    rolled_back_by: tuple[int, ...] = ()  # the names of the three Rollbacks that began this timeline
    checkpoints: tuple[Checkpoint, ...] = ()
    refresh_left: int = 0  # a running refresh has yet to reach the serial ids up to this one
    refresh_again: bool = False  # another is to follow it
    refreshes: int = 0  # how many have begun
    refreshed_at: int = 0  # when the last one began, or else when the first person was stored
    changes_since_checkpoint: int = 0  # batches that changed people, since the last automatic checkpoint
    wishes: tuple[Wish, ...] = ()
    pauses: tuple[Pause, ...] = ()  # at most one for each client. Some may have ended.
    rescreens: tuple[Rescreen, ...] = ()  # one for each organisation that has asked. The first that runs is next.
    departure: Departure | None = None
    intake_state: bytes = b""  # a few bytes that an intake's procedure keeps from batch to batch
    trail: bytes = b""  # the digest of the newest TrailRecord, which chains all those before it
    dated_since: int = 0  # the time of the first batch in format 2, from which older records' retention counts
    expired: tuple[tuple[str, int], ...] = ()  # by kind of record: those from before this time no longer count

    def as_checkpoint(self, *, pinned: bool) -> Checkpoint:
        return Checkpoint(batch=self.batch, db_len=self.db_len, time=self.time, undone=self.undone, pinned=pinned)


def has_expired(head: Head, kind: str, time: int) -> bool:
    return any(kind == expired and time < before for expired, before in head.expired)


class Entry(Struct, frozen=True, kw_only=True, gc=False):
    """This party's two components of one version of a person. A damaged component is empty."""

    serial_id: int
    version: int  # the batch that enrolled, updated or renamed the person
    batch: int  # the batch that wrote these shares: later than `version` after a refresh
    stamp: int  # public, random and positive: names these shares among all that have ever existed
    eyes: int
    reference: str | None
    organisation: str = DEFAULT_ORGANISATION  # whose person this is
    enrolled_at: int = 0  # seconds since 1970, as the three agreed them
    updated_at: int = 0  # when the person was given these templates: `enrolled_at`, until an update
    own: bytes = b""
    prev: bytes = b""
    vouchers: bytes = b""  # what lets this party check a copy of a component. No other party may see them.

    def __repr__(self) -> str:
        return f"Entry(serial_id={self.serial_id}, version={self.version}, batch={self.batch})"

    def checksum(self, component: bytes) -> bytes:
        """Equal at the two holders of a component. The third party must not see it: it could test a guess."""
        named = (self.serial_id, self.version, self.batch, self.stamp, self.eyes, self.reference)
        owner = () if self.organisation == DEFAULT_ORGANISATION else (self.organisation,)  # format 1 had no owners
        hasher = xxhash.xxh3_128(msgspec.msgpack.encode((*named, *owner)))
        hasher.update(component)
        return hasher.digest()

    def holding(self, own: bytes = b"", prev: bytes = b"") -> "Entry":
        """This entry with these components and no vouchers. With none, only its public fields are left."""
        return msgspec.structs.replace(self, own=own, prev=prev, vouchers=b"")


class EntryKey(NamedTuple):
    """The fields that tell an entry from all others, for where its shares are not needed."""

    serial_id: int
    version: int
    batch: int


V = TypeVar("V", Entry, EntryKey)


def current(entries: Iterable[V], view: View) -> V | None:
    """Of one person's entries, the one that the view shows."""
    return max((e for e in entries if view.includes(e.version)), key=lambda e: (e.version, e.batch), default=None)


class Changes(Struct, frozen=True):
    """What one or more batches wrote."""

    heads: list[Head] = []
    entries: list[Entry] = []
    facts: list[Fact] = []


class Rollback(Struct, frozen=True):
    """An operator's decision to return to a checkpoint, with what that must not undo."""

    name: int  # random
    batch: int
    timeline: int  # the one that it leaves
    db_len: int
    deleted: tuple[int, ...]


class Aftermath(Struct, frozen=True):
    """What happened after the end of a history that has gone back in time, and must stay so."""

    erased: tuple[int, ...] = ()
    db_len: int = 0  # the highest serial id given out
    owners: tuple[tuple[int, str], ...] = ()  # the organisations of the erased, as far as they are known


class LocalState(Struct, frozen=True):
    """The state that is this party's alone."""

    settled: int = 0
    reached: int = 0  # the batch that was settled when the store went back in time under the running party
    recovering: bool = False
    owes_refresh: bool = False  # it has been marked for recovery, and no head records a refresh since
    lost_batches: bool = False  # settled batches were given up, and the statistics have yet to allow for that
    rollback: Rollback | None = None
    restored: bool = False  # the store is an older copy, and has not yet rejoined
    aftermath: Aftermath = Aftermath()  # what this party knows of batches that it has given up
    rebuilt: tuple[bytes, int] | None = None  # the digest of the head that a rebuild leads to, and the batch reached
    copied: dict[int, tuple[int, int]] = {}  # by peer: since when, and of how many people, it was sent copies unasked


def pack(record: Struct) -> bytes:
    body = msgspec.msgpack.encode(record)
    return xxhash.xxh3_64_digest(body) + body


def unpack(data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T | None:
    """None if the record is damaged."""
    checksum, body = data[:CHECKSUM_BYTES], data[CHECKSUM_BYTES:]
    return decoder.decode(body) if xxhash.xxh3_64_digest(body) == checksum else None
