"""A message that this party has received and not yet deleted, and its name among the three parties."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from iris_mpc.iris.settings import BOTH
from iris_mpc.server.job import Job
from iris_mpc.upstream.sqs.requests import Notification, Request

_FIELD_BYTES = (6, 10, 8)  # 32 characters of base64
_QUEUE_ID = re.compile(r"sqs ([A-Za-z0-9+/]{32})")


class Place(NamedTuple):
    """It makes up the queue id, so that each party can see how far the others are in a message group."""

    group: bytes
    sequence: bytes  # SNS's, big-endian; zero if there is none
    content: bytes

    @classmethod
    def of(cls, group_id: str, notification: Notification) -> Self:
        group, sequence, content = _FIELD_BYTES
        number = int(notification.sequence_number) if re.fullmatch("[0-9]{1,24}", notification.sequence_number) else 0
        return cls(
            hashlib.sha256(group_id.encode()).digest()[:group],
            number.to_bytes(sequence),
            hashlib.sha256(msgspec.json.encode(notification, order="sorted")).digest()[:content],
        )

    @classmethod
    def parse(cls, queue_id: str) -> Self | None:
        if not (match := _QUEUE_ID.fullmatch(queue_id)):
            return None
        data, (group, _, content) = base64.b64decode(match[1]), _FIELD_BYTES
        return cls(data[:group], data[group:-content], data[-content:])

    @property
    def queue_id(self) -> str:
        return "sqs " + base64.b64encode(b"".join(self)).decode()


@dataclass(eq=False)
class Message:
    id: str  # SQS's
    handle: str  # from the latest delivery
    place: Place | None = None  # None if it is not even a request


@dataclass(eq=False)
class Pending:
    """A message whose request has no answer yet."""

    message: Message
    place: Place
    sns_id: str
    request: Request
    part: bytes = field(default=b"", repr=False)
    fault: str | None = None
    prepared: bool = False

    def job(self) -> Job:
        """Each SNS message is a client of its own: it takes effect once, whatever ids other messages carry."""
        request = self.request
        return Job(
            queue_id=self.place.queue_id,
            client=f"sns {self.sns_id}",
            kind=request.kind,
            request_id=request.request_id,
            part=self.part,
            eyes=BOTH if request.s3_key else 0,
            additive=True,
            serial_id=request.serial_id,
            either_eye_serial_ids=request.either_eye_serial_ids,
            mirror=request.mirror,
            fault=self.fault,
            durable=True,
        )
