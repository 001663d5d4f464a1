"""Keeps received messages hidden in the queue, and deletes each only once all its results are published."""

import asyncio
import itertools
import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from iris_mpc.upstream.sqs.aws import MAX_ENTRIES, MAX_PUBLISH_BYTES, Aws, AwsError, new_backoff, topic_entry
from iris_mpc.upstream.sqs.message import Message, Pending

T = TypeVar("T")
Entry = dict[str, Any]  # of PublishBatch


class Leases:
    """The messages that this party holds. One that it lets go of, as in a crash, is delivered again."""

    def __init__(self, aws: Aws, party: int, visibility_timeout: int) -> None:
        self._aws, self._party, self._hide_s = aws, party, visibility_timeout
        self.held: dict[str, Message] = {}
        self._to_publish = asyncio.Queue[tuple[Message, Entry]]()
        self._to_delete = asyncio.Queue[Message]()
        self.finishing = 0  # results to publish and messages to delete

    def take(self, message_id: str, handle: str) -> Message | None:
        """None if the message is held already: its time-out ran out, and only the new handle deletes it."""
        if known := self.held.get(message_id):
            known.handle = handle
            return None
        return self.held.setdefault(message_id, Message(message_id, handle))

    def finish(self, pending: Pending, result: str) -> None:
        entry = topic_entry(self._party, pending.key.digest, result, pending.request.attributes)
        self.finishing += 1
        self._to_publish.put_nowait((pending.message, entry))

    def discard(self, message: Message) -> None:
        self.finishing += 1
        self._to_delete.put_nowait(message)

    def let_go(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if self.held.get(message.id) is message:
                del self.held[message.id]

    async def keep_hidden(self) -> None:
        while True:
            await asyncio.sleep(self._hide_s / 3)
            await self.hide(list(self.held.values()), self._hide_s)

    async def hide(self, messages: Sequence[Message], seconds: int) -> None:
        """With 0, hands them back to the queue. If it fails, they return when their time-out ends."""
        for start in range(0, len(messages), MAX_ENTRIES):
            handles = [message.handle for message in messages[start : start + MAX_ENTRIES]]
            try:
                self._report("changing a message's visibility", await self._aws.hide(handles, seconds))
            except AwsError as error:
                self._aws.report(error)

    async def keep_publishing(self) -> None:
        backoff, left = new_backoff(), list[tuple[Message, Entry]]()
        while True:
            batch = await _topped_up(left, self._to_publish)
            sizes = itertools.accumulate(len(json.dumps(entry)) for _, entry in batch)
            fitting = max(1, sum(size <= MAX_PUBLISH_BYTES for size in sizes))
            try:
                failed = await self._aws.publish([entry for _, entry in batch[:fitting]])
            except AwsError as error:
                failed = dict.fromkeys(range(fitting), str(error))
            self._aws.count("published", fitting - len(failed))
            for position in sorted(set(range(fitting)) - failed.keys()):
                self._published(batch[position][0])
            left = [batch[position] for position in sorted(failed)] + batch[fitting:]
            if failed:
                await self._aws.pause(f"publishing a result: {next(iter(failed.values()))}", backoff)
            else:
                backoff.reset()

    async def keep_deleting(self) -> None:
        while True:
            batch = await _topped_up([], self._to_delete)
            failed = await self._aws.insist(partial(self._aws.delete, [message.handle for message in batch]))
            self._aws.count("deleted", len(batch) - len(failed))
            self._report("deleting a message", failed)  # it is delivered again, and answered from the store
            self.let_go(batch)
            self.finishing -= len(batch)

    def _published(self, message: Message) -> None:
        self.finishing -= 1
        message.unpublished -= 1
        if not message.unpublished:
            self.discard(message)

    def _report(self, doing: str, failed: dict[int, str]) -> None:
        if failed:
            self._aws.report(f"{doing}: {next(iter(failed.values()))}", len(failed))


async def _topped_up(batch: list[T], queue: asyncio.Queue[T]) -> list[T]:
    """What is left of the last batch, and then whatever waits, up to AWS's limit. It is never empty."""
    while not batch or (len(batch) < MAX_ENTRIES and not queue.empty()):
        batch.append(await queue.get())
    return batch
