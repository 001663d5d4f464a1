"""Three real parties as threads, each with its intakes and its control socket."""

import asyncio
import threading
from contextlib import AsyncExitStack

from iris_mpc.service import control
from iris_mpc.service.control_app import control_app
from iris_mpc.service.health import Health
from iris_mpc.service.http.listener import Listener
from iris_mpc.service.intakes import Host
from iris_mpc.service.tasks import Tasks
from iris_mpc.upstream.intakes import extension
from tests.support.thread_cluster import PARTIES, ThreadCluster


class Front:
    """What `iris-mpc serve` runs beside the batch loop, but for HTTP."""

    def __init__(self, settings, member):
        health = Health(lambda: settings, member.inbox, member.monitor)
        self.fatal = []  # the failures of tasks that would have ended a real process
        tasks = Tasks(member.monitor.internal_errors.inc, self.fatal.append)
        self.host = Host(health, member.party.settled_outcomes, {"status": self._status}, tasks)
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._open(settings))

    def end(self, gently):
        self.host.health.stopping = lambda: True
        self._run(self._close(gently))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _open(self, settings):
        self._intakes = AsyncExitStack()
        for intake in extension(settings).intakes:
            await self._intakes.enter_async_context(intake(self.host))
        listener = self._stack.enter_context(control.claim(settings.data_dir))
        app = control_app(self.host.commands, self.host.health.monitor.internal_errors.inc)
        await self._stack.enter_async_context(Listener(app).serving(listener, self.host.tasks))

    async def _status(self, _):
        return self.host.health.status()

    async def _close(self, gently):
        await self._stack.aclose()
        if gently:
            await self._intakes.aclose()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


class Parties(ThreadCluster):
    """A party that is killed, or crashes at a hook, says nothing more to AWS."""

    def __init__(self, directory, **settings):
        super().__init__(directory, **settings)
        self.fronts = {}

    def start(self, *parties):
        for number in parties or PARTIES:
            if number in self.fronts and not self.members[number].thread.is_alive():
                self.fronts.pop(number).end(gently=False)
            super().start(number)
            if number not in self.fronts:
                self.fronts[number] = Front(self.settings[number], self.members[number])

    def stop(self, *parties):
        super().stop(*parties)
        self._end_fronts(parties, gently=True)

    def kill(self, *parties):
        self._end_fronts(parties, gently=False)
        super().kill(*parties)

    def _end_fronts(self, parties, gently):
        for number in parties or PARTIES:
            if number in self.fronts:
                self.fronts.pop(number).end(gently)

    def events(self, name):
        return [self.counted("intake_events", number, event=name) for number in PARTIES]
