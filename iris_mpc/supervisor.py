"""Keeps the three parties of a trial cluster running, and shows their logs."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from iris_mpc.errors import ConfigError
from iris_mpc.server import logs
from iris_mpc.trial import PARTIES, TrialCluster

_WRONG_CONFIGURATION = 2  # a party's exit status
_STEADY_S = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 8.0


class Supervisor:
    def __init__(self, cluster: TrialCluster) -> None:
        self._cluster = cluster
        self._render = logs.console_renderer(colors=sys.stdout.isatty())
        self._printing = threading.Lock()
        self._signals: list[int] = []
        self._relays: dict[int, threading.Thread] = {}
        self._started_at = dict.fromkeys(PARTIES, 0.0)  # in the future for a party that waits to start again
        self._pause_s = dict.fromkeys(PARTIES, _FIRST_PAUSE_S)
        self._restarted: set[int] = set()

    def run(self) -> None:
        """Returns after SIGINT or SIGTERM. SIGHUP is passed on. Raises ConfigError if a party cannot start at all."""
        for party in PARTIES:
            self._cluster.settings(party)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.append(number))
        try:
            while self._handle_signals():
                for party in PARTIES:
                    self._tend(party)
                time.sleep(0.1)
        finally:
            self._cluster.stop()
            for relay in self._relays.values():
                relay.join(5)

    def _handle_signals(self) -> bool:
        while self._signals:
            if self._signals.pop() != signal.SIGHUP:
                return False
            for process in self._cluster.processes.values():
                process.send_signal(signal.SIGHUP)
        return True

    def _tend(self, party: int) -> None:
        process, now = self._cluster.processes.get(party), time.monotonic()
        if process is None and now >= self._started_at[party]:
            process = self._cluster.launch(party, subprocess.PIPE)
            self._started_at[party] = now
            self._say(party, f"started as process {process.pid}")
            self._relays[party] = threading.Thread(target=self._relay, args=(party, process.stdout), daemon=True)
            self._relays[party].start()
        elif process and process.poll() is not None:
            (status,) = self._cluster.stop(party)
            self._relays[party].join(5)
            if status == _WRONG_CONFIGURATION and party not in self._restarted:
                raise ConfigError(f"party {party} cannot start; its last line above says why")
            pause_s = _FIRST_PAUSE_S if now - self._started_at[party] > _STEADY_S else self._pause_s[party]
            self._say(party, f"ended with status {status}; starting it again in {pause_s:g} s")
            self._restarted.add(party)
            self._started_at[party], self._pause_s[party] = now + pause_s, min(2 * pause_s, _LONGEST_PAUSE_S)

    def _relay(self, party: int, output: Iterable[bytes]) -> None:
        for line in output:
            try:
                self._say(party, self._render(None, "", {**json.loads(line)}))
            except (ValueError, TypeError):
                self._say(party, line.decode(errors="replace"))

    def _say(self, party: int, text: str) -> None:
        with self._printing:
            try:
                print("\n".join(f"party{party} | {line}" for line in text.splitlines()), flush=True)
            except OSError:  # the terminal has gone
                self._signals.append(signal.SIGTERM)
