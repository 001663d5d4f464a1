"""Three real parties, their client, and the instruments on them."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benches.people import expect, resident
from iris_mpc.client import Client
from iris_mpc.config import files
from iris_mpc.config.settings import Settings
from iris_mpc.service import control
from iris_mpc.tools.trial import PARTIES, TrialCluster, free_base_port, init_cluster

Rule = Literal["default", "upstream"]
RULES: dict[Rule, dict[str, Any]] = {"default": {}, "upstream": {"slack": 0, "swapped": False}}  # changes to [match]

_SAMPLE_S = 0.05
_FEW_PEOPLE = 500  # are written in less time than it takes to ask


@dataclass
class Usage:
    """Of the average party."""

    wall_s: float = 0
    cpu_s: float = 0  # of all its threads and processes, in the kernel too
    comparisons: float = 0
    sent_bytes: float = 0


@dataclass
class Memory:
    peak: float


class Cluster(TrialCluster):
    def __init__(self, directory: Path, width: int, shards: int, rule: Rule, **settings: Any) -> None:
        init_cluster(directory, width, free_base_port(), shards)
        # Benchmarks send the same people again and again.
        reused = {"answers_a_person": 10**9, "unaudited_answers": 10**9}
        files.edit_toml(directory / "cluster.toml", {"match": RULES[rule] | reused})
        super().__init__(directory)
        self.width = width
        self.configure(**{"batch_size": 256, "clients": {"trial": {"burst": 10**9}}, **settings})

    @cached_property
    def client(self) -> Client:
        return Client.from_config(self.client_config)

    @property
    def people(self) -> int:
        return self.client.status().db_len

    def fill(self, people: int) -> None:
        """Imports residents up to this serial id."""
        if numbers := range(self.people + 1, people + 1):
            expect("enrolled", self.client.import_many(resident(number, self.width) for number in numbers))
            self.catch_up()

    def catch_up(self) -> None:
        """Has the checkpoint written now, so that what is timed next does not pay for it."""
        if self.people > _FEW_PEOPLE:
            settings = self.settings(0)
            control.call(settings, "flush")

    def command_line(self, command: str, *arguments: object, party: int | None = None) -> list[str]:
        """As the client, or as the operator of a party."""
        config = self.client_config if party is None else self.config(party)
        return [sys.executable, "-m", "iris_mpc", command, "--config", *map(str, (config, *arguments))]

    def cli(self, command: str, *arguments: object, party: int | None = None) -> bytes:
        return subprocess.check_output(
            self.command_line(command, *arguments, party=party),
        )

    def metric(self, name: str, **labels: str) -> float:
        """Of the average party, summed over the labels that are not given."""
        pages = map(_scrape, self._settings)
        samples = (s for page in pages for family in text_string_to_metric_families(page) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"iris_mpc_{name}" and labels.items() <= s.labels.items()) / 3

    @contextmanager
    def meter(self) -> Iterator[Usage]:
        """What the block used, filled in when it ends."""
        usage, comparisons, sent = Usage(), self.metric("comparisons_total"), self.metric("sent_bytes_total")
        cpu_s, start = self._cpu_s(), time.perf_counter()
        yield usage
        usage.wall_s, usage.cpu_s = time.perf_counter() - start, self._cpu_s() - cpu_s
        usage.comparisons = self.metric("comparisons_total") - comparisons
        usage.sent_bytes = self.metric("sent_bytes_total") - sent

    @contextmanager
    def watch_memory(self) -> Iterator[Memory]:
        """The resident bytes of the average party, sampled while the block runs."""
        processes, done = self._processes(), threading.Event()

        def resident_bytes() -> float:
            return sum(process.memory_info().rss for process in processes) / 3

        def sample() -> None:
            while not done.wait(_SAMPLE_S):
                memory.peak = max(memory.peak, resident_bytes())

        memory, sampler = Memory(resident_bytes()), threading.Thread(target=sample)
        sampler.start()
        try:
            yield memory
        finally:
            done.set()
            sampler.join()

    @cached_property
    def _settings(self) -> list[Settings]:
        return [self.settings(party) for party in PARTIES]

    def _processes(self) -> list[psutil.Process]:
        parents = [psutil.Process(process.pid) for process in self.processes.values()]
        return [*parents, *(child for parent in parents for child in parent.children(recursive=True))]

    def _cpu_s(self) -> float:
        """By Linux's clock for each process, as clock_getcpuclockid names it. /proc counts only in ticks."""
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._processes()) / 3


def _scrape(settings: Settings) -> str:
    """Through the control socket, since the monitoring port's figures are coarse."""
    return str(control.call(settings, "metrics"))
