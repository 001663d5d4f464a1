"""The processes of a party's other shards, when the coordinator starts them itself."""

import os
import signal
import subprocess
import sys
import threading
import time
from typing import Self

import structlog

from iris_mpc.server.settings import Settings

log = structlog.get_logger()

_STEADY_S = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 4.0


class LocalShards:
    """Keeps them running for as long as the `with` block. If this process dies, so do they."""

    def __init__(self, settings: Settings, numbers: range) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.origin.flags.items() if value]
        self._command = [sys.executable, "-P", "-m", "iris_mpc", "serve", f"--config={settings.origin.file}", *flags]
        # They import what we import, whatever the working folder holds, and their coordinator is on this host.
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MASTER_ADDR": ""}
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._keepers = [threading.Thread(target=self._keep, args=(n,), name="keep", daemon=True) for n in numbers]

    def __enter__(self) -> Self:
        for keeper in self._keepers:
            keeper.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """Without a failure, they complete their checkpoints first."""
        with self._lock:
            self._stopping.set()
        for process in self._processes.values():
            process.send_signal(signal.SIGKILL if failure else signal.SIGTERM)
            process.send_signal(signal.SIGCONT)  # in case it is frozen
        for keeper in self._keepers:
            keeper.join()

    def _keep(self, number: int) -> None:
        pause_s = _FIRST_PAUSE_S
        while not self._stopping.is_set():
            started = time.monotonic()
            outcome = self._run(number)
            if time.monotonic() - started > _STEADY_S:
                pause_s = _FIRST_PAUSE_S
            if not self._stopping.is_set():
                log.warning("a shard has ended, and will be started again", shard=number, outcome=outcome)
            self._stopping.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _run(self, number: int) -> str:
        with self._lock:
            if self._stopping.is_set():
                return "not started"
            try:
                # In a group of its own, Ctrl-C passes it by, and the kernel wakes it if it is frozen when we die.
                process = self._processes[number] = subprocess.Popen(
                    [*self._command, f"--shard={number}", "--stop-with-stdin"],
                    stdin=subprocess.PIPE,
                    env=self._environment,
                    process_group=0,
                )
            except OSError as error:
                return f"not started: {error.strerror}"
        with process:
            log.info("started a shard", shard=number, process=process.pid)
            return f"status {process.wait()}"
