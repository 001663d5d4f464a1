"""Three real parties, with real stores, as threads of this process: on one device, with no network and no HTTP."""

import secrets
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self
from unittest.mock import patch

import msgspec
import numpy as np

from benches.cluster import RULES
from benches.harness import WIDTH
from benches.people import expect, resident, strangers
from iris_mpc.api import MAX_BATCH_SIZE, KindName, Result
from iris_mpc.client import Person
from iris_mpc.client.split import SplitRequest, prepare
from iris_mpc.compute.select import select_backend
from iris_mpc.config import files
from iris_mpc.config.settings import Settings, load_settings
from iris_mpc.errors import LinkError
from iris_mpc.iris.settings import BOTH
from iris_mpc.kinds import KINDS
from iris_mpc.net.link import Epoch
from iris_mpc.net.transports.memory import local_epochs
from iris_mpc.party.batch.job import Job
from iris_mpc.party.batch.pipeline import Conditions, Pipeline
from iris_mpc.party.batch.resolve import Resolution
from iris_mpc.party.batch.standard import STANDARD
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.party import Party
from iris_mpc.party.queue.inbox import Inbox
from iris_mpc.service import logs
from iris_mpc.tools.trial import PARTIES, init_cluster

_ANSWER_S = 600


class Threads:
    """They follow upstream's rule, as the screen alone does.

    They take no checkpoints, which would fill the disk of a machine that holds three large databases.
    """

    def __init__(self, folder: Path, device: str, gpu_memory_limit: int | None = None) -> None:
        logs.configure("error")
        init_cluster(folder, WIDTH)
        files.edit_toml(folder / "cluster.toml", {"match": RULES["upstream"]})
        self._folder = folder
        self.set_batch_size(MAX_BATCH_SIZE)
        backends = [select_backend(device, gpu_memory_limit)[0] for _ in PARTIES]
        self._epochs = dict(enumerate(local_epochs(backends)))
        self._inboxes, self.monitors = [Inbox() for _ in PARTIES], [Monitor() for _ in PARTIES]
        self._parties = [
            Party(
                partial(self._settings_of, n), backends[n], partial(self._meet, n), self._inboxes[n], self.monitors[n]
            )
            for n in PARTIES
        ]
        self._threads = [threading.Thread(target=party.run, daemon=True) for party in self._parties]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for party in self._parties:
            party.abandon()
        for thread in self._threads:
            thread.join()

    def set_batch_size(self, batch_size: int) -> None:
        flags: dict[str, Any] = {"batch_size": batch_size, "checkpoint": {"interval": 10**9}}
        self._settings = [load_settings(self._folder / f"party{party}.toml", **flags) for party in PARTIES]

    def fill(self, people: int) -> None:
        for start in range(0, people, MAX_BATCH_SIZE):
            numbers = range(start, min(start + MAX_BATCH_SIZE, people))
            expect("enrolled", self.answer(self.split("import", (resident(number, WIDTH) for number in numbers))))

    def fill_memory(self, people: int) -> None:
        """Imports a few people, and repeats their spectra up to this serial id. Importing them all would take minutes.

        The repeats are screened like anybody else, but are in no store, so a request must not match one.
        """
        imported, run = min(people // 2, MAX_BATCH_SIZE), Pipeline.run
        self.fill(imported)

        def run_and_repeat(pipeline: Pipeline, jobs: Sequence[Job], conditions: Conditions) -> Resolution:
            resolution, gallery = run(pipeline, jobs, conditions), pipeline.register.gallery
            spectra = gallery.get(np.arange(1, imported + 1))
            for after in range(imported, people, imported):
                serial_ids = range(after + 1, min(after + imported, people) + 1)
                entries: list[Any] = [SimpleNamespace(serial_id=n, stamp=n, eyes=BOTH) for n in serial_ids]
                gallery.put(entries, 1, spectra[: len(entries)])
            head = msgspec.structs.replace(resolution.write.head, db_len=people)
            return resolution._replace(write=replace(resolution.write, head=head))

        with patch.object(Pipeline, "run", run_and_repeat):
            expect("unique", self.answer(self.split("check", strangers(1, WIDTH))))

    def split(self, kind: KindName, people: Iterable[Person]) -> list[list[Job]]:
        """Each party's jobs."""
        jobs: list[list[Job]] = [[], [], []]
        for person in people:
            order = prepare(kind, person, self._settings[0].cluster, bytes(32))
            if not isinstance(order, SplitRequest):
                raise RuntimeError(order.error)
            job = partial(Job, queue_id=secrets.token_hex(16), client="bench", kind=KINDS[kind], eyes=BOTH)
            for own, copy in zip(jobs, order.copies, strict=True):
                part = (copy.left or b"") + (copy.right or b"")
                own.append(job(procedure=STANDARD, request_id=copy.request_id, binding=copy.binding, part=part))
        return jobs

    def answer(self, jobs: Sequence[Sequence[Job]]) -> list[Result]:
        """Returns once all three have settled them."""
        for inbox, own in zip(self._inboxes, jobs, strict=True):
            inbox.submit(own)
        results = [[job.answer.result(_ANSWER_S).result for job in own] for own in jobs]
        return results[0]

    def comparisons(self) -> float:
        return self.monitors[0].registry.get_sample_value("iris_mpc_comparisons_total") or 0

    def _settings_of(self, party: int) -> Settings:
        return self._settings[party]

    def _meet(self, party: int, _timeout_s: float) -> Epoch:
        """There is one epoch. After a failure, the jobs fail with its reason."""
        if party not in self._epochs:
            raise LinkError(self.monitors[party].not_ready)
        return self._epochs.pop(party)
