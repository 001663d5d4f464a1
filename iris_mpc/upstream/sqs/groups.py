"""Runs the requests of each message group in SNS's order, whatever the pace at which the parties receive them.

SQS gives every party a group's messages in the same order. Each party queues a group's first unanswered requests
together, and no later one until those have left its inbox. So what all three hold is always the start of the group.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
import structlog

from iris_mpc.errors import IrisMpcError
from iris_mpc.party.batch.job import Answer, Job, RetryError, as_repeated
from iris_mpc.party.batch.packed import unpack_answer
from iris_mpc.party.pauses import current_pauses
from iris_mpc.party.queue.inbox import InboxFullError
from iris_mpc.refusals import Code, Refusal
from iris_mpc.service.intakes import Host
from iris_mpc.store.facts import Outcome
from iris_mpc.upstream.sqs import results
from iris_mpc.upstream.sqs.leases import Leases
from iris_mpc.upstream.sqs.message import CLIENT, MessageKey, Pending
from iris_mpc.upstream.sqs.procedure import SqsAnswer, unseal
from iris_mpc.upstream.sqs.requests import MalformedError
from iris_mpc.upstream.sqs.shares import Shares

log = structlog.get_logger()

MAX_HELD = 1024  # requests, beyond which no more are received; the rest of the inbox is left to HTTP
MAX_RUN = 64  # requests of one group in the inbox at a time, since a `batch_message` may bring thousands
TICK_S = 0.05
_TOPIC = "sqs"


@dataclass
class _FifoGroup:
    pending: list[Pending] = field(default_factory=list)
    stalled: bool = False  # its requests have waited for the peers for request_timeout

    @property
    def numbered(self) -> bool:
        return any(self.pending[0].key.sequence)


class _Notice(msgspec.Struct):
    waiting: list[MessageKey]  # queued at this party, and not at all three
    past: list[MessageKey]  # waiting at a peer, and never going to come here


class FifoGroups:
    """The unanswered messages by group, with a task for each group that takes them through the inbox."""

    def __init__(
        self, host: Host, shares: Shares, leases: Leases, spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        self._host, self._health, self._settings = host, host.health, host.health.settings()
        self._shares, self._leases, self._spawn = shares, leases, spawn
        self._queued: dict[MessageKey, Job] = {}  # in the inbox now
        self._skipping: set[MessageKey] = set()
        self._groups: dict[bytes, _FifoGroup] = {}
        self._answered: OrderedDict[bytes, bytes] = OrderedDict()  # the last sequence number of recent groups

    def has_room(self, messages: int) -> bool:
        unanswered = sum(len(group.pending) for group in self._groups.values())
        return unanswered + self._leases.finishing + messages <= MAX_HELD

    def reason_to_wait(self) -> str | None:
        """While there is one, nothing is received or run, and the messages stay in the queue."""
        return self._health.not_ready() or self._health.closed_gate() or self._pause()

    def _pause(self) -> str | None:
        """The intake is one client, whose searches may be paused. Its other messages keep their place behind those."""
        return "the intake is paused" if CLIENT in current_pauses(self._health.monitor.head, time.time()) else None

    def add(self, pending: Pending) -> None:
        if pending.request.error:  # equal at all three, so there is nothing to agree on
            self._finish(pending, results.failure(pending.request, Refusal(Code.BAD_REQUEST, pending.request.error)))
            return
        if (name := pending.key.group) not in self._groups:
            self._groups[name] = _FifoGroup()
            self._spawn(self._serve(name, self._groups[name]))
        self._groups[name].pending.append(pending)

    async def keep_comparing(self) -> None:
        """Tells the peers which messages wait here for them, and which of theirs this party's queue is past.

        Those are messages that the old server took from this queue. Whoever holds one withdraws it, and skips it.
        """
        inbox, alone_before = self._health.inbox, set[MessageKey]()
        while True:
            await asyncio.sleep(2 * TICK_S)
            if pause := self._pause():
                inbox.withdraw(list(self._queued.values()), pause, for_good=False)
            alone = {key for key, job in self._queued.items() if inbox.is_alone(job.queue_id)}
            notices = inbox.notices.read(_TOPIC, _Notice).values()
            theirs = {key for notice in notices for key in notice.waiting}
            inbox.notices.post(_TOPIC, _Notice(sorted(alone & alone_before), sorted(filter(self._is_past, theirs))))
            alone_before = alone  # a message that is only a moment ahead of its copies is not worth a notice
            if hopeless := alone & {key for notice in notices for key in notice.past}:
                self._skipping |= hopeless
                inbox.withdraw([self._queued[key] for key in hopeless], "a peer's queue is past it", for_good=False)

    def _is_past(self, key: MessageKey) -> bool:
        """A group's order is fixed, so having had a later message proves that this one is never going to come."""
        group = self._groups.get(key.group, _FifoGroup())
        mine = group.pending
        reached = mine[-1].key.sequence if mine and group.stalled else self._answered.get(key.group, b"")
        return any(key.sequence) and key.sequence < reached and all(pending.key != key for pending in mine)

    async def _serve(self, name: bytes, group: _FifoGroup) -> None:
        try:
            while run := group.pending[:MAX_RUN]:
                await asyncio.gather(*(self._prepare(pending) for pending in run if not pending.prepared))
                await self._attempt(group, run)
                if group.stalled and group.pending and (self._in_the_way(group) or not group.numbered):
                    break
        finally:
            left = list(dict.fromkeys(pending.message for pending in self._groups.pop(name).pending))
            self._leases.let_go(left)
        if left and not group.numbered:  # as from an emulator, which may have delivered them out of order
            await self._leases.hide(left, 0)

    async def _prepare(self, pending: Pending) -> None:
        """What goes wrong at this party alone travels with the job, so that all three reject it."""
        request, sqs = pending.request, self._settings.sqs
        or_rule = self._settings.match.lookback > 0 if sqs.reauth_or_rule is None else sqs.reauth_or_rule
        if request.message_type not in sqs.message_types:
            cause = f"party {self._settings.party} takes no {request.message_type} (sqs.message_types)"
            pending.refusal = Refusal(Code.BAD_REQUEST, cause)
            self._count("unlisted")
            log.warning("a request gets an error result", message_id=pending.message.id, reason=cause)
        elif request.kind.verifies and request.either_eye_serial_ids and not or_rule:
            pending.refusal = results.NO_OR_RULE
        elif request.s3_key:
            try:
                pending.part = await self._shares.part(request.s3_key)
            except MalformedError as error:
                pending.refusal = results.BAD_SHARES
                self._count("bad_share")
                log.warning("a bad share", message_id=pending.message.id, reason=str(error))
        pending.prepared = True

    async def _attempt(self, group: _FifoGroup, run: list[Pending]) -> None:
        """Answers those of these messages that have run before or never can, or else queues them all."""
        while self.reason_to_wait():
            await asyncio.sleep(TICK_S)
        jobs = [pending.job(self._settings.sqs.organisation) for pending in run]
        try:
            stored = await asyncio.to_thread(self._host.settled_outcomes, [job.key for job in jobs])
            if not self._conclude_without_running(group, run, [stored.get(job.key) for job in jobs]):
                self._health.inbox.submit(jobs)
                await self._await_answers(group, run, jobs)
        except (InboxFullError, IrisMpcError):
            await asyncio.sleep(TICK_S)

    def _conclude_without_running(self, group: _FifoGroup, run: list[Pending], stored: list[Outcome | None]) -> bool:
        """The store comes first: the peers are also past a message that the three have answered."""
        before = len(group.pending)
        for pending, outcome in zip(run, stored, strict=True):
            if outcome:
                self._conclude(group, pending, as_repeated(unpack_answer(outcome.answer, SqsAnswer)))
            elif pending.key in self._skipping:
                self._count("skipped")
                self._conclude(group, pending, results.failure(pending.request, results.SKIPPED))
        return len(group.pending) < before

    async def _await_answers(self, group: _FifoGroup, run: list[Pending], jobs: list[Job]) -> None:
        queued_at = time.monotonic()
        self._queued.update(zip((pending.key for pending in run), jobs, strict=True))
        for pending, job in zip(run, jobs, strict=True):
            with suppress(RetryError):
                self._conclude(group, pending, await asyncio.shield(asyncio.wrap_future(job.answer)))
            self._queued.pop(pending.key, None)
        waited_s = time.monotonic() - queued_at
        if run[-1] in group.pending and waited_s > self._health.settings().request_timeout:
            if not group.stalled:
                log.warning("a request has not reached all three parties", message_id=run[-1].message.id)
            self._count("stalled")
            group.stalled = True
        elif run[-1] in group.pending:  # it was sent back, perhaps at once
            await asyncio.sleep(TICK_S)

    def _conclude(self, group: _FifoGroup, pending: Pending, answer: Answer) -> None:
        key = pending.key
        group.pending.remove(pending)
        group.stalled = False
        self._skipping.discard(key)
        self._finish(pending, cast(SqsAnswer, answer))
        self._answered[key.group] = max(key.sequence, self._answered.pop(key.group, b""))
        if len(self._answered) > MAX_HELD:
            self._answered.popitem(last=False)

    def _in_the_way(self, group: _FifoGroup) -> bool:
        """Three full parties might hold no message in common. Each then keeps its older half, and receives others."""
        key = group.pending[0].key[1:]
        older = (len(g.pending) for g in self._groups.values() if g.pending and g.pending[0].key[1:] < key)
        return sum(older) >= MAX_HELD // 2

    def _finish(self, pending: Pending, answer: SqsAnswer) -> None:
        request, result = pending.request, answer.result
        if reason := results.error_reason(request, result):
            log.info("rejected", client=CLIENT, message_id=pending.message.id, reason=reason)
        else:
            log.debug("result", client=CLIENT, message_id=pending.message.id, status=result.status)
        self._count("replayed", result.replayed)
        rendered = results.render(request, unseal(answer, request.sns_id), self._settings.party)
        self._leases.finish(pending, rendered)

    def _count(self, event: str, times: int = 1) -> None:
        self._health.monitor.intake_events.labels(event).inc(times)
