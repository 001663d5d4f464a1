"""A submission's way through the inbox: charged, queued, and answered or withdrawn as a whole."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from iris_mpc.api import Result
from iris_mpc.config.settings import Settings
from iris_mpc.party.batch.job import Answer, Job
from iris_mpc.party.queue.inbox import MAX_REQUESTS, InboxFullError
from iris_mpc.refusals import Code, Refusal
from iris_mpc.service.health import Health
from iris_mpc.service.http import parse
from iris_mpc.service.http.access import Access, Caller
from iris_mpc.service.http.errors import HttpError
from iris_mpc.service.http.fairness import who_gives_way
from iris_mpc.service.http.mismatch import StuckSubmissions
from iris_mpc.service.http.organisations import AgreedOrganisations
from iris_mpc.service.http.unseal import unseal

log = structlog.get_logger()

T = TypeVar("T")

SMALL_BODY_BYTES = 1 << 16  # take less time to parse than to hand to a thread
SURE_REQUESTS = 64  # a submission of this size finds room whatever two other clients hold
STUCK_S = 1.0  # between looks at whether a submission waits for the peers, and why
REFUND_DELAY_S = 0.5  # a job that is withdrawn while the parties agree on a batch may start all the same


class Accepted(NamedTuple):
    """A submission, with a job for each request."""

    attempt: str
    jobs: list[Job]


@dataclass(eq=False)
class _Waiting:
    caller: Caller
    jobs: list[Job]

    def unanswered(self) -> int:
        return sum(not job.answer.done() for job in self.jobs)


class HttpIntake:
    """Queues clients' submissions within their rights and rates, and awaits the answers, in the event loop."""

    def __init__(self, health: Health) -> None:
        self._health, self._inbox = health, health.inbox
        self._waiting: list[_Waiting] = []
        self._parsers, self._stuck = ThreadPoolExecutor(4, "parse"), StuckSubmissions(health.inbox.notices)
        self.access = Access(health.settings())
        self.organisations = AgreedOrganisations(health.inbox.notices, health.settings())

    def update(self, settings: Settings) -> None:
        """Takes a new list of clients, and withdraws what is no longer allowed."""
        self.access.update(settings)
        self.organisations.update(settings)
        for waiting in self._waiting:
            try:
                self.access.require(waiting.caller, (right for job in waiting.jobs for right in job.rights))
            except HttpError:
                self._inbox.withdraw(waiting.jobs, "the client's token or right was revoked")

    def require_ready(self) -> None:
        if reason := self._health.not_ready() or self._health.closed_gate():
            raise HttpError(503, f"not ready: {reason}")

    async def accept(self, caller: Caller, body: bytearray) -> Accepted:
        """Charges for the submission and makes its jobs, or raises HttpError. `submit` must follow."""
        large = len(body) > SMALL_BODY_BYTES
        submission = await self._work_on(partial(parse.decode, body), in_thread=large)
        rights = parse.rights_needed(submission)
        self.access.require(caller, rights)
        self.require_ready()
        self.access.charge(caller.name, len(submission.requests))
        work = partial(_jobs, submission, caller.name, self.access.organisation(caller.name), self._health.settings())
        try:
            jobs = await self._work_on(work, in_thread=large or any(request.seal for request in submission.requests))
            self.access.require(caller, rights)  # they may have been revoked meanwhile
        except BaseException:
            self.access.refund(caller.name, len(submission.requests))
            raise
        return Accepted(submission.attempt, jobs)

    async def submit(self, caller: Caller, accepted: Accepted, gone: Callable[[], Awaitable[object]]) -> list[Result]:
        """Queues the jobs and waits until all are settled. If one fails, or `gone` returns, the rest are withdrawn."""
        waiting = self._queue(caller, accepted)
        settled, dropped = _settled(waiting.jobs), asyncio.ensure_future(gone())
        try:
            either: list[asyncio.Future[Any]] = [settled, dropped]
            while not (await asyncio.wait(either, timeout=STUCK_S, return_when=asyncio.FIRST_COMPLETED))[0]:
                stuck = any(self._inbox.is_alone(job.queue_id) for job in waiting.jobs)
                if stuck and (difference := self._stuck.difference(accepted.attempt, accepted.jobs)):
                    raise HttpError(400, difference)
            if failure := settled.result() if settled.done() else "the client has gone":
                raise HttpError(503, failure)
        except BaseException:
            self._refund(waiting)
            raise
        finally:
            dropped.cancel()
            self._stuck.forget(accepted.attempt)
            self._waiting.remove(waiting)
            self._inbox.withdraw(waiting.jobs, "the rest of the submission was given up")
        results = [job.answer.result().result for job in accepted.jobs]
        _log(caller.name, results)
        return [replace(r, error=self._health.named(r.error)) if r.error else r for r in results]

    async def _work_on(self, work: Callable[[], T], in_thread: bool) -> T:
        """Long work goes to a thread, so that the ports keep answering."""
        return await asyncio.get_running_loop().run_in_executor(self._parsers, work) if in_thread else work()

    def _queue(self, caller: Caller, accepted: Accepted) -> _Waiting:
        """Queues all of the submission's jobs, or raises HttpError and queues none."""
        waiting = _Waiting(caller, accepted.jobs)
        fewer = self._make_room(caller, len(waiting.jobs))
        try:
            self._inbox.submit(waiting.jobs)
        except InboxFullError as error:
            self.access.refund(caller.name, len(accepted.jobs))
            raise HttpError(503, str(error), max_requests=fewer) from None
        self._waiting.append(waiting)
        return waiting

    def _refund(self, waiting: _Waiting) -> None:
        """Refunds the jobs that never ran. One that ran may have told the client something, if only by `db_len`."""
        asyncio.get_running_loop().call_later(
            REFUND_DELAY_S,
            lambda: self.access.refund(waiting.caller.name, sum(not job.started for job in waiting.jobs)),
        )

    def _make_room(self, caller: Caller, count: int) -> int | None:
        """When the queue is full, clients that hold more of it than the caller would give way, newest first.

        A submission that has begun to run is given up only for a small one of a client that has nothing queued.
        If there is still no room, this returns a size that would fare better, if there is one.
        """
        if (short := len(self._inbox) + count - MAX_REQUESTS) <= 0:
            return None
        every = [(waiting, waiting.caller.name, size) for waiting in self._waiting if (size := waiting.unanswered())]
        held: Counter[str] = Counter()
        for _, client, size in every:
            held[client] += size
        unstarted = [entry for entry in every if not any(job.started for job in entry[0].jobs)]
        chosen = who_gives_way(held, unstarted, held[caller.name] + count, short)
        if not chosen and not held[caller.name]:
            if count > SURE_REQUESTS:
                return max(SURE_REQUESTS, count - short)
            chosen = who_gives_way(held, every, count, short)
        for waiting in chosen or ():
            self._inbox.withdraw(waiting.jobs, "the queue is full, and this client holds more than its share")
        return None


def _jobs(submission: parse.EncodedSubmission, client: str, organisation: str, settings: Settings) -> list[Job]:
    refusals: dict[int, Refusal] = {}
    if any(request.seal for request in submission.requests):
        submission, refusals = unseal(submission, client, settings)
    jobs = parse.to_jobs(submission, client, settings.cluster.width, settings.match, organisation)
    for position, refusal in refusals.items():
        # A fault that all three parties see must stand, since what they look up for the job depends on it.
        if not (other := jobs[position].refusal) or other.code == Code.BAD_TEMPLATE:
            jobs[position].refusal = refusal
    return jobs


def _settled(jobs: list[Job]) -> asyncio.Future[str | None]:
    """Ends with None when all are answered, or with the first failure. It wakes the event loop once, not once a job."""
    loop = asyncio.get_running_loop()
    settled: asyncio.Future[str | None] = loop.create_future()
    answered = itertools.count(1)

    def finish(failure: str | None) -> None:
        if not settled.done():
            settled.set_result(failure)

    def on_answer(answer: Future[Answer]) -> None:
        error = answer.exception()
        if error or next(answered) == len(jobs):
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(finish, (str(error) or "send it again") if error else None)

    for job in jobs:
        job.answer.add_done_callback(on_answer)
    if not jobs:
        finish(None)
    return settled


def _log(client: str, results: list[Result]) -> None:
    """Without request ids or references, which an erasure could not remove from a log."""
    counts: Counter[str] = Counter(result.status for result in results)
    log.info("answered", client=client, **counts)
    for position, result in enumerate(results):
        if result.error:
            log.info("rejected", client=client, position=position, reason=result.error)
        else:
            log.debug(
                "result", client=client, serial_id=result.serial_id, status=result.status, replayed=result.replayed
            )
