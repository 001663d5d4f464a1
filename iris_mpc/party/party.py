"""One party, from epoch to epoch."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

import structlog

from iris_mpc.backoff import Backoff
from iris_mpc.compute import Backend
from iris_mpc.config.settings import Settings
from iris_mpc.errors import (
    ExchangeRefusedError,
    IrisMpcError,
    LinkError,
    StoreError,
    UnreachableError,
    failed_check_behind,
    is_own_fault,
)
from iris_mpc.gallery.folders import open_shard, remove_moved_caches
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.remote.connected import ConnectedShards, ShardFailedError
from iris_mpc.mpc import Session
from iris_mpc.net.link import Epoch, Link
from iris_mpc.party.allowance.breaks import Breaks
from iris_mpc.party.background.refresh import note_recovery
from iris_mpc.party.batch.job import Answer
from iris_mpc.party.batch.packed import unpack_answer
from iris_mpc.party.batch.pipeline import Pipeline
from iris_mpc.party.batch.poison import FailedBatches
from iris_mpc.party.commands.command import Command
from iris_mpc.party.halt import Halts
from iris_mpc.party.history.decide import OperatorNeededError
from iris_mpc.party.history.history import History, open_store
from iris_mpc.party.history.rejoin import rejoin
from iris_mpc.party.history.resume import Kept, load_register, resume_register
from iris_mpc.party.loop import Loop
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.queue.inbox import Inbox
from iris_mpc.party.statistics.pool import Pool
from iris_mpc.party.sync.synchroniser import HEARTBEAT_S, Synchroniser
from iris_mpc.party.turns.activity import Activity
from iris_mpc.party.turns.background import BackgroundTurn, Setbacks
from iris_mpc.party.turns.commands import CommandTurn
from iris_mpc.party.turns.jobs import JobTurn
from iris_mpc.store.database import RowsRefusedError
from iris_mpc.store.facts import Outcome

log = structlog.get_logger()

MEET_S = 1.0
RETRY_S = 0.05
MAX_FAULTS_IN_A_ROW = 25  # more than it takes to isolate a poison request; after that, a fresh process may do better


class Party:
    """Meets the other two, serves until something fails or the keys are due for a change, and meets them again.

    It owns the store and the gallery. One thread calls `run`, and is the only one that writes to those.
    The other public methods are for other threads.
    `meet` is given a time-out, and returns a new epoch or raises LinkError. It also carries the notices of `halts`.
    """

    def __init__(
        self,
        settings: Callable[[], Settings],
        backend: Backend,
        meet: Callable[[float], Epoch],
        inbox: Inbox,
        monitor: Monitor,
    ) -> None:
        """Opens and locks the data folder. Raises ConfigError if it is in use, or another party's."""
        self._settings, self._backend, self._meet, self._inbox, self._monitor = settings, backend, meet, inbox, monitor
        self.store = open_store(settings())
        self._own_shard = open_shard(settings(), 0, backend, self.store.folder)
        self.halts = Halts(settings().data_dir, settings().party)
        monitor.halt = self.halts.current()
        connected = ConnectedShards(settings, monitor.advance, self.halts.saw)
        self.gallery = Gallery(self._own_shard, connected, monitor.advance)
        self._stopping, self._abandoned = threading.Event(), False
        self._synchroniser = Synchroniser(settings, inbox, self.store, self.gallery, monitor, self._stopping)
        self._failed_batches = FailedBatches(settings().data_dir)
        monitor.on_advance = self._failed_batches.advance
        self._setbacks: Setbacks = {}
        self._breaks = Breaks()
        self._pool = Pool(settings().cluster.statistics)
        self._store_backoff = Backoff(HEARTBEAT_S, 10 * HEARTBEAT_S)  # a database will hardly have mended at once
        self.loaded = False  # the cache has been read
        self._link: Link | None = None  # this epoch's
        self._loop: Loop | None = None  # set while it serves
        self._kept: Kept | None = None  # set during a planned meeting
        self._serving = False  # either of those
        self._reason, self._faults = "starting", 0  # why it last paused, and its own faults in a row

    def run(self) -> None:
        """Serves until `stop` or `abandon`."""
        finished = False
        try:
            with self._backend.lane():
                self._monitor.not_ready = "reading the checkpoint"
                with self._monitor.stage("load"):
                    log.info("read the checkpoint", people=self._own_shard.load(self._monitor.advance))
                self.loaded = True
                while not self._stopping.is_set():
                    self._try_epoch()
            finished = not self._abandoned
        finally:
            self._pause("the party is stopping")
            self.gallery.close(finish=finished)
            self.store.close()

    def stop(self) -> None:
        """Finishes and settles the batch, and completes the cache."""
        self._stopping.set()
        self._inbox.wake()
        if not self._loop and (link := self._link):  # there is no batch, and loading resumes at the next start
            link.close()

    def abandon(self) -> None:
        """Gives the batch up now. The three sort out at their next meeting whether it counts."""
        self._abandoned = True
        self.stop()
        self.gallery.abandon()
        if link := self._link:
            link.close()

    def command(self, command: Command) -> Future[dict[str, Any]]:
        """Passes an operator's command to the cluster. The reply fails with an IrisMpcError."""
        reply = self._inbox.commands.add(command)
        if not self._serving:
            self._inbox.commands.fail_all(self._reason)
        self._inbox.wake()
        return reply

    def settled_outcomes(self, keys: Collection[bytes]) -> dict[bytes, Outcome]:
        """The stored answers to these requests, of batches that all three are known to hold. Raises IrisMpcError."""
        loop = self._loop
        head = self.store.head_at(self.store.local_state().settled) or self.store.origin
        found = {outcome.key: outcome for outcome in self.store.facts(Outcome, keys) if head.includes(outcome.batch)}
        if not loop or loop is not self._loop:  # outside an epoch, the store may be one that has gone back in time
            raise UnreachableError(f"the party is not ready: {self._reason}")
        answers = ((unpack_answer(outcome.answer, Answer), outcome.batch) for outcome in found.values())
        deleted_in = [batch for answer, batch in answers if answer.result.status == "deleted"]
        if deleted_in and (max(deleted_in) > loop.applied.batch or not self.store.scrubbed):
            raise UnreachableError("a deletion is settled, but not yet erased from the files")
        return found

    def _try_epoch(self) -> None:
        self._monitor.beat()
        try:
            if self._monitor.halt:
                self._pause("the halt has been lifted")  # unless it still holds
            if not self._monitor.halt:  # a halted party goes to meetings only to tell its peers, and needs no database
                self.store.reopen()
            self._run_epoch(self._await_peers())
        except IrisMpcError as error:
            if isinstance(error, ShardFailedError):
                self._failed_batches.failed(strike=error.faulted)
            elif isinstance(error, RowsRefusedError | ExchangeRefusedError):
                self._failed_batches.failed(strike=True)
            else:
                self._failed_batches.excuse()
            self._pause(str(error))
            self._stopping.wait(self._store_backoff.next_s() if isinstance(error, StoreError) else RETRY_S)
        except Exception as error:
            self._failed_batches.failed(strike=True)
            self._faults += is_own_fault(error)
            if self._faults > MAX_FAULTS_IN_A_ROW:
                raise
            self._monitor.internal_errors.inc()
            log.exception("the epoch failed")
            self._pause("out of memory" if isinstance(error, MemoryError) else "an internal error: see the log")
            self._stopping.wait(RETRY_S)

    def _await_peers(self) -> Epoch:
        while True:
            try:
                return self._meet(MEET_S)
            except LinkError:
                if not self._is_patient():
                    raise

    def _is_patient(self) -> bool:
        self._monitor.beat()
        if self.halts.current():
            return False
        return self._kept is not None and time.monotonic() < self._kept.patient_until and not self._stopping.is_set()

    def _run_epoch(self, epoch: Epoch) -> None:
        """A failed check is on disk before the link closes, and counts against no request."""
        self._link = epoch.link
        try:
            self._rejoin_and_serve(epoch)
        except Exception as error:
            if not (failed := failed_check_behind(error)):
                raise
            self.halts.saw(epoch.id.hex(), str(failed))
            raise LinkError("this party is halted") from None
        finally:
            self._link = None
            epoch.link.close()

    def _rejoin_and_serve(self, epoch: Epoch) -> None:
        self._monitor.epochs.inc()
        self._monitor.transport = epoch.transport
        try:
            self._refuse_if_halted()
            session, history = Session(epoch), History(epoch, self.store, self._settings().cluster.retention)
            note_recovery(self.store)
            rejoin(history, self._monitor)
            with self.gallery.joined(epoch, session, self._await_shards):
                self._refuse_if_halted()
                self._serve(session, history)
        except OperatorNeededError as error:
            while not self._stopping.is_set():
                self._pause(str(error))
                self._stopping.wait(HEARTBEAT_S)
                self.store.database.verify()
                if history.an_operator_has_acted():
                    return

    def _refuse_if_halted(self) -> None:
        if self.halts.current():
            raise LinkError("this party is halted")

    def _serve(self, session: Session, history: History) -> None:
        settings, monitor, inbox, schedule = self._settings(), self._monitor, self._inbox, self._synchroniser.schedule
        remove_moved_caches(settings)
        if not (register := resume_register(self._kept, history, self.gallery, monitor)):
            if self._kept:
                self._pause("a party or a shard has restarted")
            register = load_register(session, history, self.gallery, monitor)
        schedule.flush(history.head.batch)
        inbox.notices.exchange(session.link)
        self._breaks.compare(history, self.gallery)
        pipeline = Pipeline(session, settings.match, register, self._failed_batches, monitor, self._pool, self._breaks)
        activities: list[Activity] = [  # jobs first, or work that calls for meetings could keep them from their turn
            JobTurn(pipeline, inbox, schedule),
            BackgroundTurn(pipeline, self._setbacks),
            CommandTurn(register, inbox.commands, schedule),
        ]
        loop = self._loop = Loop(register, activities, self._synchroniser, monitor)
        self._kept, self._serving, healthy = None, True, True
        self._store_backoff.reset()
        try:
            if loop.run():
                patient_until = time.monotonic() + self._settings().peer_timeout
                self._kept = Kept(history.head, register.index, self.gallery.shard_runs(), patient_until)
        except Exception as error:
            healthy = isinstance(error, LinkError)
            raise
        finally:
            self._loop, self._reason = None, "the parties are meeting again"
            if loop.turns or healthy:
                self._faults = 0

    def _await_shards(self, reason: str) -> None:
        if self._stopping.is_set():
            raise LinkError("the party is stopping")
        self._refuse_if_halted()
        if not self._is_patient():
            self._pause(reason)

    def _pause(self, reason: str) -> None:
        """Reports why the party is not ready, and sends waiting requests back to be tried again."""
        halt = self._monitor.halt = self.halts.current()
        reason = halt.reason() if halt else reason
        if reason != self._reason and not self._stopping.is_set():
            log.warning("not ready", reason=reason)
        self._reason = self._monitor.not_ready = reason
        self._kept, self._serving = None, False
        self._monitor.beat()
        self._inbox.withdraw(self._inbox.snapshot()[0].values(), reason, for_good=False)
        self._inbox.commands.fail_all(reason)
