"""Runs the requests of each message group in SNS's order, whatever the pace at which the parties receive them.

SQS gives every party a group's messages in the same order. Each party queues a group's first unanswered requests
together, and no later one until those have left its inbox. So what all three hold is always the start of the group.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import structlog

from iris_mpc.server.health import Health
from iris_mpc.server.inbox import InboxFullError
from iris_mpc.server.job import Answer, DroppedError, RetryError
from iris_mpc.upstream.sqs import results
from iris_mpc.upstream.sqs.custody import Custody
from iris_mpc.upstream.sqs.message import Pending, Place
from iris_mpc.upstream.sqs.requests import MalformedError
from iris_mpc.upstream.sqs.shares import Shares

log = structlog.get_logger()

MAX_HELD = 1024  # messages; the rest of the inbox is left to HTTP
TICK_S = 0.05


@dataclass
class _Group:
    pending: list[Pending] = field(default_factory=list)
    stalled: bool = False  # its requests have waited for the peers for request_timeout

    @property
    def numbered(self) -> bool:
        return any(self.pending[0].place.sequence)


class Groups:
    def __init__(
        self, health: Health, shares: Shares, custody: Custody, spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        self._health, self._shares, self._custody, self._spawn = health, shares, custody, spawn
        self._settings, self._events = health.settings(), health.monitor.intake_events
        self._groups: dict[bytes, _Group] = {}
        self._answered: OrderedDict[bytes, bytes] = OrderedDict()  # the last sequence number of recent groups

    def has_room(self, messages: int) -> bool:
        return len(self._custody.held) + messages <= MAX_HELD

    def add(self, pending: Pending) -> None:
        if pending.request.error:  # equal at all three, so there is nothing to agree on
            self._finish(pending, results.failure(pending.request, pending.request.error))
            return
        if (key := pending.place.group) not in self._groups:
            self._groups[key] = _Group()
            self._spawn(self._serve(key, self._groups[key]))
        self._groups[key].pending.append(pending)

    async def keep_announcing(self) -> None:
        """Has the peers drop messages that this party's queue is past, such as those that the old server took from it.

        A peer that only lags is not harmed: its store answers such a message before it could be dropped.
        """
        inbox = self._health.inbox
        while True:
            await asyncio.sleep(4 * TICK_S)
            if held := inbox.held:
                theirs = filter(None, map(Place.parse, set().union(*held).difference(held[self._settings.party])))
                inbox.announce_deleted([place.queue_id for place in theirs if self._is_past(place)])

    def _is_past(self, place: Place) -> bool:
        """A group's order is fixed, so having had a later message proves that this one is never going to come."""
        group = self._groups.get(place.group, _Group())
        mine = [pending.place for pending in group.pending]
        reached = mine[-1].sequence if mine and group.stalled else self._answered.get(place.group, b"")
        return any(place.sequence) and place.sequence < reached and place not in mine

    async def _serve(self, key: bytes, group: _Group) -> None:
        try:
            while run := list(group.pending):
                await asyncio.gather(*(self._prepare(pending) for pending in run if not pending.prepared))
                await self._attempt(group, run)
                if group.stalled and group.pending and (self._in_the_way(group) or not group.numbered):
                    break
        finally:
            left = [pending.message for pending in self._groups.pop(key).pending]
            self._custody.let_go(left)
        if left and not group.numbered:  # as from an emulator, which may have delivered them out of order
            await self._custody.hide(left, 0)

    async def _prepare(self, pending: Pending) -> None:
        """What goes wrong at this party alone travels with the job, so that all three reject it."""
        request = pending.request
        if request.message_type not in self._settings.sqs.message_types:
            pending.fault = f"party {self._settings.party} takes no {request.message_type} (sqs.message_types)"
        elif request.s3_key:
            try:
                pending.part = await self._shares.part(request.s3_key)
            except MalformedError as error:
                pending.fault = results.BAD_SHARES
                self._events["bad_share"] += 1
                log.warning("a bad share", request_id=request.request_id, s3_key=request.s3_key, reason=str(error))
        pending.prepared = True

    async def _attempt(self, group: _Group, run: list[Pending]) -> None:
        while self._health.not_ready():
            await asyncio.sleep(TICK_S)
        jobs, queued_at = [pending.job() for pending in run], time.monotonic()
        try:
            self._health.inbox.submit(jobs)
        except InboxFullError:
            await asyncio.sleep(TICK_S)
            return
        for pending, job in zip(run, jobs, strict=True):
            try:
                answer = await asyncio.shield(asyncio.wrap_future(job.answer))
            except DroppedError:  # and the store has no answer, or the job would have got that
                answer = results.failure(pending.request, results.SKIPPED)
                self._events["skipped"] += 1
            except RetryError:
                continue
            group.pending.remove(pending)
            group.stalled = False
            self._advance(pending.place)
            self._finish(pending, answer)
        waited_s = time.monotonic() - queued_at
        if run[-1] in group.pending and waited_s > self._health.settings().request_timeout:
            if not group.stalled:
                log.warning("a request has not reached all three parties", request_id=run[-1].request.request_id)
            self._events["stalled"] += 1
            group.stalled = True

    def _advance(self, place: Place) -> None:
        self._answered[place.group] = max(place.sequence, self._answered.pop(place.group, b""))
        if len(self._answered) > MAX_HELD:
            self._answered.popitem(last=False)

    def _in_the_way(self, group: _Group) -> bool:
        """Three full parties might hold no message in common. Each then keeps its older half, and receives others."""
        place = group.pending[0].place[1:]
        older = (len(g.pending) for g in self._groups.values() if g.pending and g.pending[0].place[1:] < place)
        return sum(older) >= MAX_HELD // 2

    def _finish(self, pending: Pending, answer: Answer) -> None:
        request, result = pending.request, answer.result
        if reason := results.error_reason(request, result):
            log.info("rejected", client="sqs", request_id=request.request_id, reason=reason)
        else:
            log.debug("result", client="sqs", request_id=request.request_id, status=result.status)
        self._events["replayed"] += result.replayed
        rendered = results.render(request, answer, self._settings.party)
        self._custody.finish(pending.message, rendered, request.attributes)
