"""The calls to AWS, with its limits. Each runs in a thread that never holds up the party's exit."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import anyio
import boto3
import structlog
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from iris_mpc.backoff import Backoff
from iris_mpc.config.tables import SqsSettings
from iris_mpc.errors import ConfigError

T = TypeVar("T")
log = structlog.get_logger()

MAX_ENTRIES = 10  # of a receive, and of every batch call
MAX_PUBLISH_BYTES = 256 * 2**10  # of one PublishBatch, attributes included
POLL_S = 2  # a long poll, but short enough to wait for when stopping
FIRST_PAUSE_S, MAX_PAUSE_S = 0.2, 5.0
STATISTICS_PREFIX = "stats2d/"
_LOG_PAUSE_S = 1
_THREADS = 16  # for each service, so that a slow one leaves the others theirs


class AwsError(Exception):
    """Its message may be logged. `detail` may name an S3 key, which often holds a signup id."""

    def __init__(self, message: str, code: str = "", status: int = 0, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.status, self.detail = code, status, detail or message


class Aws:
    """Credentials come from boto3's usual places. Every method raises AwsError."""

    def __init__(self, settings: SqsSettings, count_event: Callable[[str, int], object]) -> None:
        self._settings, self._count_event = settings, count_event
        self._quiet_until = 0.0
        config = Config(
            connect_timeout=5,
            read_timeout=POLL_S + 10,
            retries={"mode": "standard", "total_max_attempts": 3},  # backs off when throttled
            max_pool_connections=_THREADS,
        )
        topic_region = str(settings.results_topic_arn).split(":")[3]
        regions = dict.fromkeys(("sqs", "s3", "secretsmanager"), settings.region or topic_region)
        try:
            client = partial(boto3.Session().client, endpoint_url=settings.endpoint_url, config=config)
            self._clients = {name: client(name, region) for name, region in (regions | {"sns": topic_region}).items()}
        except (BotoCoreError, ValueError) as error:
            raise ConfigError(f"[sqs]: {error}") from None
        self._limits = {name: anyio.CapacityLimiter(_THREADS) for name in self._clients}

    async def receive(self, most: int = MAX_ENTRIES) -> list[dict[str, Any]]:
        reply = await self._call(
            "sqs",
            lambda sqs: sqs.receive_message(
                QueueUrl=self._settings.queue_url,
                MaxNumberOfMessages=most,
                WaitTimeSeconds=POLL_S,
                VisibilityTimeout=self._settings.visibility_timeout,
                MessageSystemAttributeNames=["MessageGroupId"],
                ReceiveRequestAttemptId=secrets.token_hex(16),  # so that boto3's retry gets a lost reply's messages
            ),
        )
        return list(reply.get("Messages", ()))

    async def hide(self, handles: Sequence[str], seconds: int) -> dict[int, str]:
        """Returns the error code of each entry that failed, by position."""
        entries = _numbered([{"ReceiptHandle": handle, "VisibilityTimeout": seconds} for handle in handles])
        url = self._settings.queue_url
        reply = await self._call("sqs", lambda sqs: sqs.change_message_visibility_batch(QueueUrl=url, Entries=entries))
        return _failed(reply)

    async def delete(self, handles: Sequence[str]) -> dict[int, str]:
        """Returns the error code of each entry that failed, by position."""
        entries, url = _numbered([{"ReceiptHandle": handle} for handle in handles]), self._settings.queue_url
        return _failed(await self._call("sqs", lambda sqs: sqs.delete_message_batch(QueueUrl=url, Entries=entries)))

    async def publish(self, entries: Sequence[dict[str, Any]]) -> dict[int, str]:
        """Returns the error code of each entry that failed, by position."""
        arguments = {"TopicArn": self._settings.results_topic_arn, "PublishBatchRequestEntries": _numbered(entries)}
        return _failed(await self._call("sns", lambda sns: sns.publish_batch(**arguments)))

    async def download(self, key: str, limit: int) -> bytes | None:
        """None if the object is longer than `limit` bytes."""

        def get(s3: Any) -> bytes | None:
            reply = s3.get_object(Bucket=self._settings.shares_bucket, Key=key)
            with closing(reply["Body"]) as body:
                return body.read() if reply["ContentLength"] <= limit else None

        return await self._call("s3", get)

    async def upload_statistics(self, key: str, content: bytes, **options: str) -> None:
        bucket = self._settings.statistics_bucket or self._settings.shares_bucket
        arguments = {"Bucket": bucket, "Key": key, "Body": content, "ContentType": "application/json", **options}
        await self._call("s3", lambda s3: s3.put_object(**arguments))

    async def require_missing_objects_show(self) -> None:
        """Asks for an object that nobody has. S3 says that it is missing only if it works, and the bucket is ours."""
        try:
            await self.download(f"iris-mpc-probe-{secrets.token_hex(16)}", 0)
        except AwsError as error:
            if error.code != "NoSuchKey":
                raise

    async def some_key(self) -> str | None:
        """That of any object in the bucket."""
        reply = await self._call("s3", lambda s3: s3.list_objects_v2(Bucket=self._settings.shares_bucket, MaxKeys=1))
        return next((str(found["Key"]) for found in reply.get("Contents", ())), None)

    async def secret(self, name: str, stage: str) -> str:
        reply = await self._call("secretsmanager", lambda sm: sm.get_secret_value(SecretId=name, VersionStage=stage))
        return str(reply.get("SecretString", ""))

    def count(self, event: str, times: int = 1) -> None:
        self._count_event(event, times)

    def report(self, error: object, times: int = 1) -> None:
        self.count("aws_error", times)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_PAUSE_S
            log.warning("a call to AWS failed, and will be tried again", reason=str(error))

    async def pause(self, error: object, backoff: Backoff) -> None:
        """Reports a failure, and waits before the next try. The jitter keeps the three parties from trying at once."""
        self.report(error)
        await asyncio.sleep(backoff.next_s() * random.uniform(0.5, 1))

    async def insist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Tries until AWS no longer fails."""
        backoff = new_backoff()
        while True:
            try:
                return await call()
            except AwsError as error:
                await self.pause(error, backoff)

    async def _call(self, service: str, call: Callable[[Any], T]) -> T:
        try:
            client, limit = self._clients[service], self._limits[service]
            return await anyio.to_thread.run_sync(call, client, abandon_on_cancel=True, limiter=limit)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise AwsError(f"{service}: {code if service == 's3' else error}", code, status, str(error)) from None
        except Exception as error:  # botocore lets some of urllib3's and its parsers' errors through
            cause = type(error).__name__ if service == "s3" else error
            raise AwsError(f"{service}: {cause}", detail=str(error)) from None


def topic_entry(party: int, name: str, message: str, attributes: Mapping[str, str]) -> dict[str, Any]:
    """One of a party's messages for `Aws.publish`. SNS drops it if it has just had one of that name."""
    return {
        "Message": message,
        "MessageGroupId": f"party-id-{party}",
        "MessageDeduplicationId": f"{party}-{name}",
        "MessageAttributes": {key: {"DataType": "String", "StringValue": text} for key, text in attributes.items()},
    }


def new_backoff() -> Backoff:
    return Backoff(FIRST_PAUSE_S, MAX_PAUSE_S)


def _numbered(entries: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"Id": str(position), **entry} for position, entry in enumerate(entries)]


def _failed(reply: dict[str, Any]) -> dict[int, str]:
    return {int(entry["Id"]): entry["Code"] for entry in reply.get("Failed", ())}
