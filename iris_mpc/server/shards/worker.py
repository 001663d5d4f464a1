"""A shard other than the coordinator's own, from epoch to epoch. Its spectra stay in memory throughout."""

import threading
from contextlib import ExitStack, closing, suppress

import structlog

from iris_mpc.compute.backend import Backend
from iris_mpc.errors import ConfigError, IrisMpcError
from iris_mpc.net.connect import dial
from iris_mpc.net.meeting import Rendezvous
from iris_mpc.server.certificate import credentials
from iris_mpc.server.reload import apply_live
from iris_mpc.server.settings import Settings, load_settings
from iris_mpc.server.shards import calls
from iris_mpc.server.shards.duty import Duty
from iris_mpc.server.shards.home import lock_folder, open_shard, sweep
from iris_mpc.server.shards.place import Place, coordinator_address, peer_listen

log = structlog.get_logger()

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.02, 1.0
MAX_FAULTS_IN_A_ROW = 25  # a fresh process may do better


class Worker:
    def __init__(self, settings: Settings, place: Place, backend: Backend) -> None:
        """Locks the shard's folder and binds its port. Raises ConfigError."""
        self._settings, self._backend = settings, backend
        self._hello = calls.Hello(place.number, calls.terms(settings))
        self._coordinator = coordinator_address(settings, place)
        self._terms = {"epoch of the coordinators": ""}  # the rendezvous reads it at each meeting
        self._stopping = threading.Event()
        self._duty: Duty | None = None
        self._faults, self._reason = 0, ""
        self.loaded = False
        with ExitStack() as stack:
            folder = stack.enter_context(closing(lock_folder(settings, place.number)))
            self._rendezvous = Rendezvous(
                settings.party,
                place.number,
                peer_listen(settings, place.number),
                lambda: credentials(self._settings),
                backend,
                settings.transport,
                self._terms,
                settings.peer_timeout,
            )
            stack.callback(self._rendezvous.close)
            self.shard = open_shard(settings, place.number, backend, folder)
            self._resources = stack.pop_all()

    def run(self) -> None:
        """Serves until `stop`, and then completes the checkpoint."""
        pause_s, finished = FIRST_PAUSE_S, False
        with self._resources, self._backend.lane():
            try:
                while not self._stopping.is_set():
                    pause_s = FIRST_PAUSE_S if self._try_duty() else min(2 * pause_s, LONGEST_PAUSE_S)
                    self._stopping.wait(pause_s)
                finished = True
            finally:
                self.shard.close(finish=finished)

    def stop(self) -> None:
        """In an epoch, it asks the coordinator to end that after the batch."""
        self._stopping.set()
        if (duty := self._duty) and duty.phase != "serving":
            duty.end("it has stopped")

    def abandon(self) -> None:
        self._stopping.set()
        if duty := self._duty:
            duty.end("it has stopped")

    def _try_duty(self) -> bool:
        """Returns whether it got as far as an epoch."""
        reason = "it has stopped"
        try:
            self._do_duty()
        except IrisMpcError as error:
            reason = str(error)
        except Exception as error:
            reason = "out of memory" if isinstance(error, MemoryError) else "an internal error: see its log"
            self._faults = 1 + (0 if self._duty and self._duty.screens else self._faults)
            if self._faults > MAX_FAULTS_IN_A_ROW:
                raise
            log.exception("the epoch failed")
        finally:
            if duty := self._duty:
                duty.end(reason)
            self._duty = None
        if reason != self._reason and not self._stopping.is_set():
            log.info("waiting for the coordinator", reason=reason)
        self._reason = reason
        if served := bool(duty and duty.phase == "serving"):
            self.shard.flush()  # the party may be stopping
        return served

    def _do_duty(self) -> None:
        settings = self._reread()
        channel = dial(self._coordinator, calls.own_trust(settings), "the coordinator", settings.peer_timeout)
        duty = self._duty = Duty(channel, self.shard, self._rendezvous, self._stopping)
        if self._stopping.is_set():
            return
        duty.greet(self._hello, self.loaded)
        if not self.loaded:
            log.info("read the checkpoint", people=self.shard.load(duty.advance))
            self.loaded = True
        self._terms["epoch of the coordinators"] = duty.await_epoch().hex()
        if not channel.failure:  # or this call is old, and other shards may be down
            sweep(settings)
        duty.serve()

    def _reread(self) -> Settings:
        """This is how a rotated certificate reaches a shard on any host. A bad file changes nothing."""
        origin = self._settings.origin
        with suppress(ConfigError):
            self._settings = apply_live(self._settings, load_settings(origin.file, **origin.flags))
        return self._settings
