"""The facts: what a batch leaves in the store beside its head and its entries. All are public to the parties."""

import hashlib
from typing import ClassVar

import msgspec
from msgspec import Struct

from iris_mpc.api import DEFAULT_ORGANISATION
from iris_mpc.cluster.trail import TrailRow, trail_digest


class BaseFact(Struct, frozen=True, kw_only=True):
    """What all facts have, beside `key` and `batch`. A new kind joins `Fact` below, and needs no migration."""

    newest_only: ClassVar[bool] = False  # once it is settled, older ones with its key are deleted

    time: int = 0
    """The agreed time of its batch. If it is not known, the fact's row has the time at which it was stored."""

    @property
    def people(self) -> tuple[int, ...]:
        """Up to two serial ids. Erasing either person removes the fact."""
        return ()

    @property
    def holds_reference(self) -> bool:
        """Whether it must be kept where the database can erase it without a trace."""
        return False


class Tombstone(BaseFact, frozen=True, tag="tombstone"):
    """A person was deleted. No rollback undoes it."""

    key: bytes  # serial_key
    batch: int
    organisation: str = DEFAULT_ORGANISATION

    @property
    def serial_id(self) -> int:
        return int.from_bytes(self.key)


class Refill(BaseFact, frozen=True, tag="refill"):
    """This batch has given a deleted serial id new shares, so its tombstone goes. Only a migration does that."""

    key: bytes  # serial_key
    batch: int


class Outcome(BaseFact, frozen=True, tag="outcome"):
    """The answer to a write, for when it is sent again. It holds no request id and no reference."""

    key: bytes  # a hash of client, kind and request id
    batch: int
    binding: bytes
    answer: bytes
    about: tuple[int, ...] = ()  # up to two people. When either is erased, `masked` takes this record's place.

    @property
    def people(self) -> tuple[int, ...]:
        return self.about

    def masked(self) -> "Outcome":
        """The same answer under a key with which nobody can test a guess of the request id, such as a case number."""
        return Outcome(masked_key(self.key, self.binding), self.batch, b"", self.answer, time=self.time)


def masked_key(key: bytes, binding: bytes) -> bytes:
    """Only a repeat of the request, which brings the binding, leads to it. The encoding must never change."""
    return hashlib.sha256(key + binding).digest()[:20]


class Failures(BaseFact, frozen=True, tag="failures"):
    """One client's failed verifications of one person since a time."""

    newest_only = True

    key: bytes  # serial_key, then the client's name
    batch: int
    since: int
    count: int

    @property
    def people(self) -> tuple[int, ...]:
        return (int.from_bytes(self.key[:8]),)


class Spending(BaseFact, frozen=True, tag="spending", gc=False):
    """What one client had spent of its allowances for one person, at this fact's time. No rollback hides it."""

    newest_only = True

    key: bytes  # serial_key, then the client's name
    batch: int
    answers: float = 0.0
    strays: float = 0.0  # flags that were opened and led to no match
    searches: float = 0.0  # the client's at that time
    watched: bool = False  # until the strays have refilled, no flag is opened, and each search gets a verdict instead
    run: int = 0  # the flags refuted since the strays last stood at zero
    run_from: float = 0.0  # the client's searches at the first of those
    lasting: float = 0.0  # the strays again, which here refill far more slowly
    lost: float = 0.0  # those of the lasting ones that were in broken batches, which no search refills
    lasting_answers: float = 0.0  # the answers again, which here refill far more slowly, and lead to audits
    dodges: float = 0.0  # batches that were broken off while an audit of the two may have been due

    @property
    def serial_id(self) -> int:
        return int.from_bytes(self.key[:8])

    @property
    def client(self) -> str:
        return self.key[8:].decode()

    @property
    def people(self) -> tuple[int, ...]:
        return (self.serial_id,)


class Balance(BaseFact, frozen=True, tag="balance"):
    """What one client had spent of its allowances for everybody, at this fact's time. No rollback hides it."""

    newest_only = True

    key: bytes  # the client's name
    batch: int
    searches: float = 0.0  # counted only while it has something to refill
    refuted: float = 0.0  # flags, beyond those that its searches explain
    breaks: float = 0.0
    glimpses: float = 0.0  # screens that opened the ORs of groups, and not the flags that could be counted for them
    lifted_in: int = 0  # its Spendings up to this batch no longer count

    @property
    def client(self) -> str:
        return self.key.decode()


class Finding(BaseFact, frozen=True, tag="finding", kw_only=True, gc=False):
    """A duplicate: a refused record, or a stored person, that matches a stored person. No rollback hides it.

    Its `time` is when it was first found. Stored people's references are not in it, but in their entries.
    """

    newest_only = True

    key: bytes  # finding_key
    batch: int
    organisation: str
    serial_id: int | None  # of two stored people, the later one. None for a refused record.
    reference: str | None = None  # a refused record's own
    holder: int | None = None  # the enrolled person who had that reference, and whose erasure must reach it
    matched_organisation: str
    matched_serial_id: int
    orientations: tuple[int, ...]  # each Orientation in which the two match
    eyes_compared: int
    adjudicated: bool = False  # one was enrolled or updated with the other among the known matches

    @property
    def people(self) -> tuple[int, ...]:
        return tuple(filter(None, (self.matched_serial_id, self.serial_id or self.holder)))

    @property
    def holds_reference(self) -> bool:
        return self.reference is not None


def finding_key(matched_serial_id: int, serial_id: int | None, name: bytes = b"") -> bytes:
    """Two stored people have one key, whoever finds them. A refused record has a `name`, which is not its reference."""
    return serial_key(matched_serial_id) + serial_key(serial_id or 0) + name


class Retraction(BaseFact, frozen=True, tag="retraction"):
    """The finding with this key is erased, if an earlier batch wrote it."""

    key: bytes
    batch: int


class TrailRecord(BaseFact, frozen=True, tag="trail"):
    """The requests of one batch, in order. No rollback hides it."""

    key: bytes  # the batch's number, as 8 bytes
    batch: int
    previous: bytes  # the digest of the record before, or empty for the first
    rows: bytes  # a MessagePack list of TrailRow, kept as written so that the digest never changes

    def digest(self) -> bytes:
        return trail_digest(self.previous, self.batch, self.time, self.rows)

    def requests(self) -> list[TrailRow]:
        return msgspec.msgpack.decode(self.rows, type=list[TrailRow])


class _Counted(BaseFact, frozen=True):
    key: bytes  # its time, then its batch
    batch: int
    population: str = ""
    serial_ids: bytes = b""  # little-endian int64
    up_to: int = 0  # everybody up to this serial id too, in every population: the cluster has lost its last batches


class Claim(_Counted, frozen=True, tag="claim"):
    """These people's pairs go into a report. Until it expires, they get into no other of that population."""


class Draw(_Counted, frozen=True, tag="draw"):
    """These people were drawn as strangers, and never are again."""


class StatisticsReport(BaseFact, frozen=True, tag="report"):
    """An opened histogram. No rollback hides it, nor the claim or the draw before it."""

    key: bytes  # its time, then its batch
    batch: int
    population: str
    eyes: int
    began: int  # the time of its first pair
    cells: bytes


Fact = (
    Tombstone
    | Refill
    | Outcome
    | Failures
    | Spending
    | Balance
    | Finding
    | Retraction
    | TrailRecord
    | Claim
    | Draw
    | StatisticsReport
)


def kind_of(fact: type[Struct]) -> str:
    return str(fact.__struct_config__.tag)


def serial_key(serial_id: int) -> bytes:
    return serial_id.to_bytes(8)
