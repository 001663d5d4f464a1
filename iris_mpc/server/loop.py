"""The batch loop of one epoch: sync, settle, run, commit."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from iris_mpc.errors import ConfigError, LinkError
from iris_mpc.server import sync_state
from iris_mpc.server.agreement import Agreement, agree
from iris_mpc.server.batch.preflight import earlier_answer, preflight
from iris_mpc.server.batch.refresh import Refresher
from iris_mpc.server.batch.replay import as_replayed
from iris_mpc.server.batch.run import run_batch
from iris_mpc.server.batch.suspects import Strikes
from iris_mpc.server.context import Context
from iris_mpc.server.history.commit import Draft, commit, settle
from iris_mpc.server.inbox import Inbox
from iris_mpc.server.job import Answer, DroppedError, Job
from iris_mpc.server.orders import Orders, draft_for
from iris_mpc.server.settings import Settings
from iris_mpc.server.shards.schedule import Schedule
from iris_mpc.server.shards.shard import ShardStatus
from iris_mpc.server.sync_state import Order, SyncState
from iris_mpc.store.records import Head, Outcome

log = structlog.get_logger()

HEARTBEAT_S = 0.5
_FIRST_PAUSE_S = 0.002  # before asking again whether the peers hold our requests; it doubles


@dataclass
class Desk:
    """What outlives an epoch."""

    settings: Callable[[], Settings]
    inbox: Inbox
    schedule: Schedule
    strikes: Strikes
    orders: Orders = field(default_factory=Orders)
    refresher: Refresher = field(default_factory=Refresher)
    stopping: threading.Event = field(default_factory=threading.Event)


class Loop:
    def __init__(self, context: Context, desk: Desk) -> None:
        self._context, self._desk, self._monitor = context, desk, context.monitor
        self._looked_up: set[str] = set()
        self._bytes_sent = Counter[tuple[int, int]]()
        self._jobs_first = True
        self._pause_s = _FIRST_PAUSE_S

    def run(self) -> None:
        """Returns when this party or one of its shards stops. Any failure ends the epoch."""
        self._context.store.scrub()
        jobs, agreement = self._sync(self._context.head)
        while not agreement.stopping:
            start = time.perf_counter()
            draft = self._work(jobs, agreement)
            if not draft or not draft.answers:  # replaced shares can wait until no client does; deletions cannot
                self._context.store.scrub()
            if draft and draft.writes:
                jobs, agreement = self._write(draft, agreement, start)
                continue
            if draft:
                self._deliver(draft)
            self._wait(agreement.batch_size, idle=draft is None)
            jobs, agreement = self._sync(self._context.head)
        if self._context.link.party not in agreement.stopping:
            raise LinkError(f"party {agreement.stopping[0]} has stopped")

    def _work(self, jobs: list[Job], agreement: Agreement) -> Draft | None:
        """An operator's order comes first. A refresh takes every other batch."""
        if not self._context.head.refresh_left:
            self._desk.refresher = Refresher()  # or its last batch would count as a failed try at the next refresh
        if agreement.order:
            return self._obey(*agreement.order)
        if self._context.head.refresh_left and not agreement.full and not (jobs and self._jobs_first):
            self._jobs_first = True
            with self._monitor.stage("refresh"):
                return self._desk.refresher.next_batch(self._context)
        self._jobs_first = False
        return self._run_jobs(jobs[: agreement.batch_size], agreement) if jobs else None

    def _run_jobs(self, jobs: list[Job], agreement: Agreement) -> Draft:
        context, strikes = self._context, self._desk.strikes
        for job in jobs:
            job.started = True
        counts = strikes.strike(jobs)
        with self._monitor.stage("preflight"):
            tasks = preflight(context, jobs, counts, agreement.full)
        strikes.take_back(jobs[len(tasks) : len(counts)])
        draft = run_batch(context, tasks, agreement)
        context.link.confirm()
        self._monitor.batches += 1
        self._monitor.last_batch_fill = len(tasks)
        return draft

    def _obey(self, party: int, order: Order, batch: int) -> Draft:
        orders, head = self._desk.orders, self._context.head
        ticket = orders.next() if party == self._context.link.party else None
        try:
            draft = draft_for(order, batch, head)
        except ConfigError as error:
            if ticket:
                orders.fail(ticket, error)
            return Draft()
        if ticket:
            ticket.done_in = head.batch + 1
        log.info("an operator's order", order=order.name.lower(), through_party=party, batch=head.batch + 1)
        return draft

    def _write(self, draft: Draft, agreement: Agreement, start: float) -> tuple[list[Job], Agreement]:
        """The next SyncState is also what tells each party that the other two have committed."""
        context, schedule = self._context, self._desk.schedule
        draft.checkpoint = draft.checkpoint or schedule.is_due(context.head, agreement.checkpoint_interval)
        with self._monitor.stage("commit"):
            head = commit(context, draft, agreement.time)
        jobs, agreement = self._sync(head, {job.queue_id for job, _ in draft.answers})
        with self._monitor.stage("settle"):
            settle(context, draft, head)
        schedule.time_batch(time.perf_counter() - start, agreement.batch_size, head.db_len)
        if draft.checkpoint:
            schedule.start(head.batch)
        self._deliver(draft)
        return jobs, agreement

    def _deliver(self, draft: Draft) -> None:
        self._report()
        self._desk.strikes.clear(job for job, _ in draft.answers)
        for job, answer in draft.answers:
            self._monitor.results[job.kind, answer.result.status] += 1
            self._answer(job, answer)

    def _answer(self, job: Job, answer: Answer) -> None:
        if answer.result.status == "deleted" and not self._context.store.scrub():
            self._desk.inbox.withdraw(
                [job], "another program is reading the database, which holds up the erasure", for_good=False
            )
        else:
            self._desk.inbox.answer(job, answer)

    def _wait(self, batch_size: int, *, idle: bool) -> None:
        inbox = self._desk.inbox
        self._pause_s = min(2 * self._pause_s, HEARTBEAT_S) if idle and len(inbox) else _FIRST_PAUSE_S
        if not len(inbox):
            inbox.wait(HEARTBEAT_S)
            if 0 < len(inbox) < batch_size:
                self._desk.stopping.wait(self._desk.settings().batch_wait_ms / 1000)
        elif idle:
            inbox.wait(self._pause_s)

    def _sync(self, head: Head, running: set[str] | None = None) -> tuple[list[Job], Agreement]:
        """Exchanges SyncStates. Returns the jobs that all three hold, in the agreed order."""
        context, inbox, settings = self._context, self._desk.inbox, self._desk.settings()
        queued, deleted = inbox.snapshot()
        queued = self._unanswered({key: job for key, job in queued.items() if key not in (running or ())})
        shards = context.shards.status()
        self._desk.schedule.observe(shards)
        buffers = context.link.gather(sync_state.serialize(self._state(head, shards, list(queued), deleted)))
        states = [sync_state.deserialize(buffer) for buffer in buffers]
        agreement = agree(states)
        inbox.held = [state.request_ids for state in states]

        alone = queued.keys() - agreement.common
        dropped = [job for key, job in queued.items() if key in alone and key in agreement.deleted]
        inbox.withdraw(dropped, "another party has dropped the request", for_good=False, error=DroppedError)
        inbox.expire({*agreement.common, *(running or ())}, settings.request_timeout)
        self._desk.orders.reply(context.head, agreement.checkpointed, shards.written.error)
        self._monitor.batch_size = agreement.batch_size
        self._monitor.checkpoint_interval = agreement.checkpoint_interval
        self._note_residence(shards.resident_share)
        self._report()
        return [queued[key] for key in agreement.common], agreement

    def _state(self, head: Head, shards: ShardStatus, queued: list[str], deleted: list[str]) -> SyncState:
        desk, settings = self._desk, self._desk.settings()
        ticket = desk.orders.next()
        self._context.store.folder.min_free_bytes = settings.min_free_disk
        return SyncState(
            batch=head.batch,
            digest=head.digest,
            db_len=head.db_len,
            batch_size=settings.batch_size,
            chunk_pairs=shards.pace.chunk_pairs,
            lanes=shards.pace.lanes,
            checkpoint_interval=min(desk.schedule.wanted_interval(settings.checkpoint), sync_state.MAX_INTEGER),
            checkpointed=shards.written.batch,
            free_slots=max(0, shards.capacity - head.db_len),
            disk_full=self._context.store.is_full(),
            stopping=desk.stopping.is_set() or shards.stopping,
            clock=int(time.time()),
            order=ticket.order if ticket else Order.NONE,
            order_batch=ticket.batch if ticket else 0,
            request_ids=queued,
            deleted_request_ids=deleted,
        )

    def _unanswered(self, queued: dict[str, Job]) -> dict[str, Job]:
        """Answers durable jobs that have run before. The peers may be done with them, and never hold them again."""
        fresh = {job.key: job for key, job in queued.items() if job.durable and key not in self._looked_up}
        for outcome in self._context.store.facts(Outcome, fresh):
            job = fresh[outcome.key]
            if self._context.head.includes(outcome.batch) and (answer := earlier_answer(job, outcome, job.serial_id)):
                self._answer(job, as_replayed(answer))
                queued.pop(job.queue_id, None)
        self._looked_up = set(queued)
        return queued

    def _note_residence(self, share: float) -> None:
        if share < 1 <= self._monitor.resident_share:
            log.warning("the database has outgrown the GPU, and the rest is streamed: a larger batch_size now pays")
        self._monitor.resident_share = share

    def _report(self) -> None:
        monitor, head, sent = self._monitor, self._context.head, self._context.shards.bytes_sent()
        monitor.db_len, monitor.batch, monitor.timeline = head.db_len, head.batch, head.timeline
        monitor.refresh_left, monitor.not_ready = head.refresh_left, None
        for (shard, peer), count in (sent - self._bytes_sent).items():
            monitor.bytes_sent[peer] += count
            monitor.shard_bytes_sent[shard] += count
        self._bytes_sent = sent
        monitor.beat()
