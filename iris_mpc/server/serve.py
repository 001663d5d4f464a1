"""One party as a process: its ports, its signals and its batch loop."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import structlog

from iris_mpc.errors import ConfigError, IrisMpcError
from iris_mpc.server import control, logs
from iris_mpc.server.engine import Engine
from iris_mpc.server.health import Health
from iris_mpc.server.http import monitoring
from iris_mpc.server.http.app import Api
from iris_mpc.server.http.listener import Listener, bind
from iris_mpc.server.http.metrics import PartyCollector
from iris_mpc.server.inbox import Inbox
from iris_mpc.server.intakes import ExtraIntake, Host
from iris_mpc.server.monitor import Monitor
from iris_mpc.server.process import ABANDON_S, prepare_process
from iris_mpc.server.reload import LiveSettings
from iris_mpc.server.settings import Settings
from iris_mpc.server.shards.place import WHOLE_PARTY, Place

log = structlog.get_logger()

SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)


def serve(
    settings: Settings,
    early_signals: list[int],
    stop_with_stdin: bool = False,
    intakes: Sequence[ExtraIntake] = (),
    place: Place = WHOLE_PARTY,
) -> None:
    """Runs until SIGTERM or SIGINT. `early_signals` collects those that arrive before the handlers are in place."""
    prepare_process(settings)
    service = Service(settings, intakes, place)
    try:
        asyncio.run(service.run(early_signals, stop_with_stdin))
    except IrisMpcError as error:
        raise type(error)(logs.redacted(error)) from None
    except Exception:
        log.exception("the party has failed")
        os._exit(1)  # other threads may be stuck
    log.info("stopped")
    if not service.engine.ended.done():
        os._exit(0)


class Service:
    def __init__(self, settings: Settings, intakes: Sequence[ExtraIntake] = (), place: Place = WHOLE_PARTY) -> None:
        self.live = LiveSettings(settings)
        self.health = Health(self.live, Inbox(), Monitor())
        self.engine = Engine(self.health, place)
        self.api = Api(self.health, self.engine.command)
        self._host, self._intakes = Host(self.health, self.engine.recall), intakes
        self.live.watchers += [self.api.intake.update, lambda new: logs.set_level(new.log_level)]
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()

    async def run(self, early_signals: list[int], stop_with_stdin: bool) -> None:
        async with self.listening():
            self._handle_signals(early_signals, stop_with_stdin)
            self.engine.start()
            ended = asyncio.wrap_future(self.engine.ended)
            await _until(ended, self._stop)
            await self._wind_down(ended)
        for number in SIGNALS:  # a late one must not spoil the exit status
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)
        if ended.done():
            ended.result()
            if not self._stop.is_set():
                raise IrisMpcError("the batch loop ended by itself")

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """The control socket comes first: it tells whether this party is running already."""
        settings = self.live()
        api = Listener(self.api.app, lambda: self.live.certificate.context)
        collector = PartyCollector(self.live, self.health, self.api)
        monitor = Listener(monitoring.monitoring_app(collector), limit=monitoring.MAX_CONNECTIONS)
        async with AsyncExitStack() as stack:
            commands = stack.enter_context(control.claim(settings.data_dir))
            for intake in self._intakes:
                await stack.enter_async_context(intake(self._host))
            await stack.enter_async_context(control.serving(commands, self._command))
            for listener, setting in ((monitor, "monitor_listen"), (api, "api_listen")):
                port = stack.enter_context(bind(setting, getattr(settings, setting)))
                await stack.enter_async_context(listener.serving(port))
            log.info(
                "listening",
                party=settings.party,
                api=settings.api_listen,
                monitor=settings.monitor_listen,
                fingerprint=settings.cluster.fingerprint,
            )
            yield

    async def _command(self, call: control.Call) -> dict[str, Any]:
        if call.command in self._host.commands:
            return await self._host.commands[call.command](call)
        if call.command == "reload":
            return dict(self.live.reload())
        if call.command == "health":
            return {"not_ready": self.health.not_ready(), "device": self.health.device}
        return await self.engine.command(call.command, call.argument)

    async def _wind_down(self, ended: asyncio.Future[None]) -> None:
        self.engine.stop()
        if self.engine.has_party and not ended.done():
            log.info("stopping after this batch")
            await _until(ended, self._hurry, self.live().shutdown_timeout)
            if not ended.done():
                log.warning("abandoning the batch; its requests will be sent again")
                self.engine.abandon()
                await asyncio.wait([ended], timeout=ABANDON_S)
        inbox = self.health.inbox
        inbox.withdraw(inbox.snapshot()[0].values(), "the party is stopping")

    def _handle_signals(self, early_signals: list[int], stop_with_stdin: bool) -> None:
        loop = asyncio.get_running_loop()
        handlers: dict[int, Callable[[], None]] = {
            signal.SIGHUP: self._reload,
            signal.SIGTERM: self._stop.set,
            signal.SIGINT: lambda: (self._hurry if self._stop.is_set() else self._stop).set(),  # twice abandons
        }
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)
        for number in early_signals:
            handlers[number]()
        if stop_with_stdin:
            loop.add_reader(sys.stdin, self._orphaned)

    def _orphaned(self) -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)
        self._stop.set()

    def _reload(self) -> None:
        with suppress(ConfigError):  # logged already
            self.live.reload()


async def _until(ended: asyncio.Future[None], event: asyncio.Event, timeout_s: float | None = None) -> None:
    waiting: asyncio.Future[Any] = asyncio.create_task(event.wait())
    await asyncio.wait([ended, waiting], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
