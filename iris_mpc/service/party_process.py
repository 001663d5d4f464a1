"""One party as a process: its ports, its intakes, and the thread that runs its batches."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import structlog
from prometheus_client import generate_latest

from iris_mpc.config.reload import LiveSettings
from iris_mpc.config.settings import Settings
from iris_mpc.errors import ConfigError, UnreachableError
from iris_mpc.gallery.remote.rank import WHOLE_PARTY, Rank, open_rendezvous
from iris_mpc.party.batch.deaths import recording_crashes
from iris_mpc.party.commands.table import COMMANDS, command_named
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.pauses import for_operators
from iris_mpc.party.queue.inbox import Inbox
from iris_mpc.service import control, logs
from iris_mpc.service.control_app import control_app
from iris_mpc.service.health import VERSION, Health
from iris_mpc.service.http import monitoring
from iris_mpc.service.http.app import Api
from iris_mpc.service.http.listener import Listener, bind
from iris_mpc.service.intakes import Extension, Host
from iris_mpc.service.lifecycle import LifeCycle
from iris_mpc.service.supervisor import LocalShards
from iris_mpc.service.tasks import Tasks

if TYPE_CHECKING:
    from iris_mpc.party.party import Party

log = structlog.get_logger()


class PartyProcess:
    """Puts a party together. Its ports and intakes live in the event loop, and reach the Party through its inbox."""

    def __init__(self, settings: Settings, extension: Extension, rank: Rank = WHOLE_PARTY) -> None:
        self.live, self._extension = LiveSettings(settings), extension
        self._life = LifeCycle(self._open_party(rank), self.live)
        self.health = Health(self.live, Inbox(), Monitor(), self._life.stopping.is_set, lambda: self.live.certificate)
        self.tasks = Tasks(self.health.monitor.internal_errors.inc, self._life.fail)
        self.api = Api(self.health, self._pass_on, lambda: self._party().store)
        self.live.watchers += [self.api.intake.update, lambda new: logs.set_level(new.log_level)]

    def run(self, early_signals: list[int], stop_with_stdin: bool) -> None:
        """Runs until SIGTERM or SIGINT. `early_signals` collects those that arrive before the handlers are in place."""

        async def main() -> None:
            async with self.listening():
                try:
                    await self._life.serve(
                        early_signals, self._reload, self._life.stopping.set if stop_with_stdin else None
                    )
                finally:
                    self.health.inbox.withdraw(self.health.inbox.snapshot()[0].values(), "the party is stopping")

        self._life.run_process(main())

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Opens the ports and the intakes. The control socket comes first: it tells whether this party runs already."""
        settings = self.live()
        host = Host(self.health, lambda keys: self._party().settled_outcomes(keys), self._commands(), self.tasks)
        api = Listener(self.api.app, lambda: self.live.certificate.context)
        monitor = Listener(monitoring.monitoring_app(self.health, self.live), limit=monitoring.MAX_MONITOR_CONNECTIONS)
        async with AsyncExitStack() as stack:
            commands = stack.enter_context(control.claim(settings.data_dir))
            for intake in self._extension.intakes:
                await stack.enter_async_context(intake(host))
            app = control_app(host.commands, self.health.monitor.internal_errors.inc)
            await stack.enter_async_context(Listener(app).serving(commands, self.tasks))
            for listener, setting in ((monitor, "monitor_listen"), (api, "api_listen")):
                port = stack.enter_context(bind(setting, getattr(settings, setting)))
                await stack.enter_async_context(listener.serving(port, self.tasks))
            ports = {"api": settings.api_listen, "monitor": settings.monitor_listen}
            name = settings.cluster.parties[settings.party].name
            stack.callback(self.tasks.keep("certificates", self.health.keep_warning).cancel)
            fingerprint = settings.cluster.fingerprint
            log.info("listening", version=VERSION, party=settings.party, name=name, **ports, fingerprint=fingerprint)
            yield

    def _commands(self) -> dict[str, control.Handler]:
        async def reload(_: None) -> object:
            return await self.live.reload_in_thread()

        async def status(_: None) -> object:
            return self.health.status()

        async def organisations(_: None) -> object:
            return await asyncio.to_thread(self.health.organisations)

        async def metrics(_: None) -> object:
            """Exact, unlike those of the monitoring port: the operator sees the screen's flags anyway."""
            return generate_latest(self.health.monitor.registry).decode()

        async def pauses(_: None) -> object:
            return for_operators(self.health.monitor.head, time.time())

        passed_on: dict[str, control.Handler] = {name: partial(self._pass_on, name) for name in COMMANDS}
        return passed_on | {own.__name__: own for own in (reload, status, organisations, metrics, pauses)}

    async def _pass_on(self, name: str, arguments: object = None) -> object:
        command = command_named(name, arguments)
        if command.needs_everybody and (reason := self.health.closed_gate()):
            raise ConfigError(f"`{command.describe()}` must wait: {reason}")
        return await asyncio.shield(asyncio.wrap_future(self._party().command(command)))

    def _party(self) -> "Party":
        if self._life.work is None or self._life.stopping.is_set():
            raise UnreachableError(f"the party is not ready: {self.health.not_ready()}")
        return self._life.work

    def _reload(self) -> None:
        async def reload() -> None:
            with suppress(ConfigError):  # logged already
                await self.live.reload_in_thread()

        self.tasks.spawn("reload", reload())

    @contextmanager
    def _open_party(self, rank: Rank) -> Iterator["Party"]:
        settings, monitor = self.live(), self.health.monitor
        with LocalShards(settings, range(1, settings.cluster.shards if rank.starts_others else 1)):
            from iris_mpc.party.party import Party
            from iris_mpc.service.rehearsal import proven_backend

            backend, monitor.device = proven_backend(settings, rank.turn, self._extension.encodings)
            log.info("device chosen", device=monitor.device)
            with closing(open_rendezvous(self.live, 0, backend, settings.terms())) as rendezvous:
                self.live.watchers.append(lambda _: rendezvous.follow_reload())
                party = Party(self.live, backend, rendezvous.meet, self.health.inbox, monitor)
                rendezvous.own_halt, rendezvous.on_halt = party.halts.notice, party.halts.hear
                with recording_crashes(settings.data_dir):
                    yield party
