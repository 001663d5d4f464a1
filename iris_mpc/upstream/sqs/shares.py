"""Fetches a request's S3 object and opens this party's sealed box in it."""

import asyncio
import base64
import hashlib
import time
from contextlib import suppress

import msgspec
import structlog
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, SealedBox

from iris_mpc.config.tables import SqsSettings
from iris_mpc.upstream.galois import CODE_BYTES, to_parts
from iris_mpc.upstream.sqs.aws import Aws, AwsError, new_backoff
from iris_mpc.upstream.sqs.requests import MalformedError, decode

log = structlog.get_logger()

MAX_OBJECT_BYTES = 2 * 2**20  # four times an ordinary one
_PREFIX_BYTES = 8
_OBJECT_FAULTS = {"NoSuchKey", "InvalidObjectState", "KeyTooLongError", "InvalidURI"}
# These come from a policy, the credentials or the load, so they say nothing about the request.
_DEPLOYMENT_STATUSES = {401, 403, 429, 503}


class _Codes(msgspec.Struct):
    left_iris_code_shares: bytes
    right_iris_code_shares: bytes


class Shares:
    """Opens requests' shares with this party's keys, which it reads again when none of them fits."""

    def __init__(self, aws: Aws, settings: SqsSettings, party: int) -> None:
        self._aws, self._settings, self._party = aws, settings, party
        self._object = msgspec.defstruct(
            "Object",
            [("box", bytes), ("hash", str | None, None)],
            rename={"box": f"iris_share_{party}", "hash": f"iris_hashes_{party}"},
        )
        self._boxes: list[SealedBox[PrivateKey]] = []
        self._loaded_at = 0.0
        self._loading = asyncio.Lock()

    async def load_keys(self, since: float) -> None:
        """Reads the current and the previous key, unless that has happened after `since`. Raises AwsError."""
        async with self._loading:
            if self._boxes and self._loaded_at > since:
                return
            name, now = f"{self._settings.environment}/iris-mpc/ecdh-private-key-{self._party}", time.monotonic()
            if not (current := _box(await self._aws.secret(name, "AWSCURRENT"))):
                raise AwsError(f"the secret {name} is not base64 of 32 bytes")
            try:
                previous = _box(await self._aws.secret(name, "AWSPREVIOUS"))
            except AwsError as error:
                if error.code != "ResourceNotFoundException":
                    raise
                previous = None
            self._boxes, self._loaded_at = [current, previous] if previous else [current], now

    async def part(self, key: str) -> bytes:
        """This party's `Job.part`. Raises MalformedError if the object is at fault; if AWS is, it waits."""
        return self._convert(await self._unseal(key, time.monotonic()))

    async def _download(self, key: str) -> bytes | None:
        backoff, failing_since, held = new_backoff(), time.monotonic(), False
        while True:
            try:
                return await self._aws.download(key, MAX_OBJECT_BYTES)
            except AwsError as error:
                if error.code in _OBJECT_FAULTS:
                    raise MalformedError(str(error)) from None
                if not await self._fails_alone(error):
                    failing_since = time.monotonic()
                    self._aws.count("held", not held)
                    held = True
                elif time.monotonic() - failing_since > self._settings.share_timeout:
                    raise MalformedError(f"{error} (tried for sqs.share_timeout)") from None
                await self._aws.pause(f"{error}. The requests wait; `iris-mpc doctor` tries each right", backoff)

    async def _fails_alone(self, error: AwsError) -> bool:
        """Whether S3 works for other objects. Otherwise giving up would turn the whole backlog into errors."""
        if error.status in _DEPLOYMENT_STATUSES or error.code.startswith("KMS."):
            return False
        try:
            await self._aws.require_missing_objects_show()
        except AwsError:
            return False
        return True

    async def _unseal(self, key: str, started: float) -> bytes:
        if (data := await self._download(key)) is None:
            raise MalformedError(f"the S3 object is longer than {MAX_OBJECT_BYTES:,} bytes")
        box, stated_hash = msgspec.structs.astuple(decode(data, self._object, "the S3 object"))
        if (plain := self._open(box)) is None:
            await self._aws.insist(lambda: self.load_keys(since=started))  # the key may have been rotated
            if (plain := self._open(box)) is None:
                raise MalformedError("neither the current nor the previous key opens the share")
        if hashlib.sha256(plain).hexdigest() != stated_hash:
            self._aws.count("hash_mismatch")
            log.warning("a share's hash is not the stated one; it is used all the same")
        return plain

    def _open(self, sealed: bytes) -> bytes | None:
        for box in self._boxes:
            with suppress(CryptoError):
                return box.decrypt(sealed)
        return None

    def _convert(self, plain: bytes) -> bytes:
        codes = msgspec.structs.astuple(decode(plain, _Codes, "the share"))
        for code in codes:
            if len(code) != _PREFIX_BYTES + CODE_BYTES:
                raise MalformedError(f"a code share has {len(code):,} bytes, not {_PREFIX_BYTES + CODE_BYTES:,}")
            if int.from_bytes(code[:_PREFIX_BYTES], "little") != self._party + 1:
                raise MalformedError(f"a code share is not party {self._party}'s")
        return to_parts(self._party, b"".join(code[_PREFIX_BYTES:] for code in codes))


def _box(secret: str) -> SealedBox[PrivateKey] | None:
    try:
        return SealedBox(PrivateKey(base64.b64decode(secret.strip(), validate=True)))
    except (ValueError, CryptoError):
        return None
