"""One party, from epoch to epoch: it meets the other two, serves until something fails, and meets them again."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

import structlog

from iris_mpc.compute.backend import Backend
from iris_mpc.errors import IrisMpcError, LinkError, StoreError
from iris_mpc.mpc.session import Session
from iris_mpc.net.link import Epoch, Link
from iris_mpc.server.batch.suspects import Strikes
from iris_mpc.server.context import Context
from iris_mpc.server.history.decide import Impasse
from iris_mpc.server.history.offline import open_store
from iris_mpc.server.history.rejoin import rejoin
from iris_mpc.server.inbox import Inbox
from iris_mpc.server.loop import HEARTBEAT_S, Desk, Loop
from iris_mpc.server.monitor import Monitor
from iris_mpc.server.people.audit import audit
from iris_mpc.server.settings import Settings
from iris_mpc.server.shards.group import ShardGroup
from iris_mpc.server.shards.home import open_shard, sweep
from iris_mpc.server.shards.roster import Roster
from iris_mpc.server.shards.schedule import Schedule
from iris_mpc.store.records import Outcome

log = structlog.get_logger()

MEET_S = 1.0
RETRY_S = 0.05
MAX_FAULTS_IN_A_ROW = 25  # more than it takes to isolate a request; a fresh process may do better


class Party:
    def __init__(
        self,
        settings: Callable[[], Settings],
        backend: Backend,
        meet: Callable[[float], Epoch],
        inbox: Inbox,
        monitor: Monitor,
    ) -> None:
        """Opens and locks the data folder. Raises ConfigError if it is in use, or another party's."""
        first = settings()
        self._backend, self._meet, self._monitor = backend, meet, monitor
        self.store = open_store(first)
        own = open_shard(first, 0, backend, self.store.folder)
        self.shards = ShardGroup(backend, own, Roster(settings, monitor.advance))
        self._desk = Desk(settings, inbox, Schedule(self.shards), Strikes(first.data_dir / "strikes"))
        self._link: Link | None = None
        self._abandoned = False
        self._faults = 0

    def run(self) -> None:
        """Serves until `stop` or `abandon`."""
        finished = False
        try:
            with self._backend.lane():
                self._monitor.not_ready = "reading the checkpoint"
                with self._monitor.stage("load"):
                    log.info("read the checkpoint", people=self.shards.load(self._monitor.advance))
                while not self._desk.stopping.is_set():
                    self._try_epoch()
            finished = not self._abandoned
        finally:
            self._pause("the party is stopping")
            self.shards.close(finish=finished)
            self.store.close()

    def stop(self) -> None:
        """Finishes and settles the batch, and completes the checkpoint."""
        self._desk.stopping.set()
        self._desk.inbox.wake()
        if self._monitor.not_ready and (link := self._link):  # there is no batch, and loading resumes at the next start
            link.close()

    def abandon(self) -> None:
        """Gives the batch up now. The three sort out at their next meeting whether it counts."""
        self._abandoned = True
        self.stop()
        self.shards.abandon()
        if link := self._link:
            link.close()

    def command(self, name: str, argument: int | None = None) -> Future[dict[str, Any]]:
        """Passes an operator's order to the cluster: "checkpoint", "release" (of a batch's) or "refresh".

        "refresh_left" only asks how far a refresh has come.
        """
        if name == "refresh_left":
            progress: Future[dict[str, Any]] = Future()
            progress.set_result({"people": self._monitor.refresh_left})
            return progress
        reply = self._desk.orders.add(name, argument)
        if reason := self._monitor.not_ready:
            self._desk.orders.fail_all(reason)
        self._desk.inbox.wake()
        return reply

    def recall(self, keys: Collection[bytes]) -> dict[bytes, Outcome]:
        """The stored outcomes of these requests, to any thread. Those of the last batch may not be settled yet."""
        head = self.store.head()
        return {outcome.key: outcome for outcome in self.store.facts(Outcome, keys) if head.includes(outcome.batch)}

    def _try_epoch(self) -> None:
        batches = self._monitor.batches
        try:
            self._monitor.beat()
            self._serve(self._meet(MEET_S))
        except StoreError as error:
            self._pause(str(error))
            self._desk.stopping.wait(HEARTBEAT_S)  # it will hardly have mended at once
        except IrisMpcError as error:
            self._pause(str(error))
        except Exception as error:
            self._faults = 1 + (self._faults if self._monitor.batches == batches else 0)
            if self._faults > MAX_FAULTS_IN_A_ROW:
                raise
            self._monitor.internal_errors += 1
            log.exception("the epoch failed")
            self._pause("out of memory" if isinstance(error, MemoryError) else "an internal error: see the log")
        self._desk.stopping.wait(RETRY_S)

    def _serve(self, epoch: Epoch) -> None:
        settings, monitor = self._desk.settings(), self._monitor
        self._link = epoch.link
        try:
            monitor.epochs += 1
            monitor.transport = epoch.transport
            context = Context(
                epoch.id,
                Session(epoch),
                self.store,
                self.shards,
                monitor,
                settings.match,
                settings.cluster.width,
                self.store.origin,
            )
            rejoin(context)
            with self.shards.joined(epoch, self._await_shards):
                sweep(settings)
                monitor.not_ready = "checking the database against the peers'"
                with monitor.stage("load"):
                    audit(context)
                self._desk.schedule.start(context.head.batch)
                log.info("ready", batch=context.head.batch, db_len=context.head.db_len, transport=epoch.transport)
                Loop(context, self._desk).run()
        except Impasse as impasse:
            while not self._desk.stopping.is_set():  # only a party's restart can change anything
                self._pause(str(impasse))
                self._desk.stopping.wait(HEARTBEAT_S)
                epoch.link.confirm()
        finally:
            self._link = None
            epoch.link.close()

    def _await_shards(self, reason: str) -> None:
        if self._desk.stopping.is_set():
            raise LinkError("the party is stopping")
        self._pause(reason)

    def _pause(self, reason: str) -> None:
        """Reports why the party is not ready, and sends waiting requests back to be tried again."""
        if reason != self._monitor.not_ready and not self._desk.stopping.is_set():
            log.warning("not ready", reason=reason)
        self._monitor.not_ready = reason
        self._monitor.beat()
        self._desk.inbox.withdraw(self._desk.inbox.snapshot()[0].values(), reason, for_good=False)
        self._desk.orders.fail_all(reason)
