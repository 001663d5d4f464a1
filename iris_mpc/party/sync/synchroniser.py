"""The exchange of SyncStates, and of pulses while there is nothing to do."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import msgspec
import structlog

from iris_mpc.backoff import Backoff
from iris_mpc.config.settings import Settings
from iris_mpc.errors import LinkError
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.schedule import CheckpointSchedule
from iris_mpc.gallery.shard import ShardStatus
from iris_mpc.net.channel.channel import printable
from iris_mpc.net.link import Link
from iris_mpc.party.batch.job import Job
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.queue.inbox import Inbox
from iris_mpc.party.sync.agreement import Agreement, agree
from iris_mpc.party.sync.pulse import exchange_pulses
from iris_mpc.party.sync.sync_state import MAX_INTEGER, SERIAL_SIZE, SyncState, SyncStateError, deserialize, serialize
from iris_mpc.store.records import Head
from iris_mpc.store.store import Store

log = structlog.get_logger()

HEARTBEAT_S = 0.5


class Synchroniser:
    """Tells the peers what this party holds, wants and can do, and applies what the three then agree to its inbox."""

    def __init__(
        self,
        settings: Callable[[], Settings],
        inbox: Inbox,
        store: Store,
        gallery: Gallery,
        monitor: Monitor,
        stopping: threading.Event,
    ) -> None:
        self._settings, self._inbox, self._store, self._gallery = settings, inbox, store, gallery
        self._monitor, self._stopping = monitor, stopping
        self.schedule = CheckpointSchedule(gallery)
        self._told: SyncState | None = None  # in the last exchange

    def exchange(self, link: Link, head: Head, running: Collection[str] = (), *, brief: bool = False) -> Agreement:
        """Agrees on what to do next, leaving out the jobs with the queue ids that are `running`.

        `head` is the last batch that this party has committed. The exchange fails unless the peers have it too.
        A `brief` exchange leaves out the buffers' padding, and no batch follows from it.
        """
        inbox, shards = self._inbox, self._gallery.status()
        if self._store.takes_only_erasures:
            cause = f"the disk of party {link.party} is full, and the room that is left is kept for deletions"
            inbox.withdraw(_all_but_first_deletions(inbox.snapshot()[0], running), cause, for_good=False)
        queued, deleted = inbox.snapshot()
        queued = {queue_id: job for queue_id, job in queued.items() if queue_id not in running}
        self.schedule.observe(shards)
        self._told = self._state(head, shards, list(queued), deleted)
        states = _swap_states(link, self._told, brief=brief)
        agreement = agree(states, queued)
        if agreement.notices_changed:
            inbox.notices.exchange(link)

        common = {job.queue_id for jobs in agreement.jobs.values() for job in jobs}
        dropped = agreement.deleted.intersection(queued) - common
        inbox.withdraw([queued[key] for key in dropped], "another party has dropped the request", for_good=False)
        inbox.expire({*common, *running}, self._settings().request_timeout)
        inbox.commands.flushed(agreement.flushed, _flush_faults(states, link.party, shards.flushed.error))
        self._report(agreement, shards)
        return agreement

    def idle(self, link: Link, head: Head, agreement: Agreement) -> Iterator[Agreement]:
        """Yields the agreement, up to date, after each pulse. Ends as soon as the three may hold a job in common."""
        inbox, backoff = self._inbox, Backoff(0.004, HEARTBEAT_S)  # before asking again whether the peers hold our jobs
        while True:
            inbox.wait(backoff.next_s() if len(inbox) else HEARTBEAT_S)
            batch_at = time.monotonic() + self._settings().batch_wait_ms / 1000  # the pulse travels meanwhile
            queued, deleted = inbox.snapshot()
            state = self._state(head, self._gallery.status(), list(queued), deleted)
            # Notices may have changed again since they were told as changed, which leaves the state the same.
            if news := self._told is None or state.notices_changed or _gist(state) != _gist(self._told):
                backoff.reset()
            pulses = exchange_pulses(link, state.clock, news, queued)
            if pulses.news and pulses.may_share_jobs:
                if len(inbox) < agreement.batch_size:
                    self._stopping.wait(batch_at - time.monotonic())
                return
            if pulses.news:
                agreement = self.exchange(link, head, brief=True)
            else:
                agreement = replace(agreement, conditions=agreement.conditions._replace(time=pulses.time))
                inbox.expire((), self._settings().request_timeout)
            yield agreement

    def _state(self, head: Head, shards: ShardStatus, queued: list[str], deleted: list[str]) -> SyncState:
        settings = self._settings()
        self._store.folder.min_free_bytes = settings.min_free_disk
        return SyncState(
            batch=head.batch,
            digest=head.digest,
            db_len=head.db_len,
            batch_size=settings.batch_size,
            chunk_pairs=shards.pace.chunk_pairs,
            lanes=shards.pace.lanes,
            checkpoint_interval=min(self.schedule.wanted_interval(settings.checkpoint), MAX_INTEGER),
            refresh_interval_s=math.ceil(settings.refresh_interval_days * 86_400),
            flushed=shards.flushed.batch,
            flush_failed=shards.flushed.error is not None,
            keeps_old_spectra=shards.flushed.keeps_old,
            free_slots=max(0, shards.capacity - head.db_len),
            disk_full=self._store.is_full(),
            stopping=self._stopping.is_set() or shards.stopping,
            clock=int(time.time()),
            command_waiting=self._inbox.commands.next() is not None,
            notices_changed=self._inbox.notices.changed,
            request_ids=queued,
            deleted_request_ids=deleted,
        )

    def _report(self, agreement: Agreement, shards: ShardStatus) -> None:
        monitor = self._monitor
        if shards.resident_share < 1 <= monitor.resident_share:
            log.warning("the database has outgrown the GPU, and the rest is streamed: a larger batch_size now pays")
        monitor.batch_size, monitor.checkpoint_interval = agreement.batch_size, agreement.checkpoint_interval
        monitor.resident_share = shards.resident_share
        monitor.cache_failing.set(shards.flushed.error is not None)


def _swap_states(link: Link, own: SyncState, *, brief: bool) -> list[SyncState]:
    """The three parties' states. A malformed one is its sender's failure, not this party's."""
    buffer = serialize(own)
    if brief:
        received = link.all_to_all(dict.fromkeys(link.peers, buffer.rstrip(b"\0")))
        buffers = {peer: data.ljust(SERIAL_SIZE, b"\0") for peer, data in received.items()}
    else:
        buffers = dict(enumerate(link.all_gather(buffer, noted=False)))
    states = {link.party: own}
    for peer in link.peers:
        try:
            states[peer] = deserialize(buffers[peer])
        except SyncStateError as error:
            raise LinkError(f"party {peer} sent a bad state: {printable(str(error))}") from None
    link.gathered([msgspec.msgpack.encode(states[party]) for party in range(3)])
    return [states[party] for party in range(3)]


def _all_but_first_deletions(queued: Mapping[str, Job], running: Collection[str]) -> Iterator[Job]:
    """A deletion behind another job of its client is among them, since it must not overtake that."""
    clients = set()
    for queue_id, job in queued.items():
        if queue_id not in running and (job.kind.effect != "erase" or job.client in clients):
            clients.add(job.client)
            yield job


def _gist(state: SyncState) -> SyncState:
    """What the peers should hear of when it changes. The rest drifts by itself, and matters only to a batch."""
    return msgspec.structs.replace(state, clock=0, free_slots=0, deleted_request_ids=state.deleted_request_ids[-1:])


def _flush_faults(states: list[SyncState], own_party: int, own_error: str | None) -> list[str]:
    return [
        f"the spectra of party {party} could not be written"
        + (", nor its old ones removed" if state.keeps_old_spectra else "")
        + (f": {own_error}" if party == own_party else ": see its log")
        for party, state in enumerate(states)
        if state.flush_failed
    ]
