"""What an audit costs one party: a third of the CPU time and of the bytes of three in one process."""

import time
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from benches.harness import MB, Row, Run
from iris_mpc.compute.select import select_backend
from iris_mpc.iris.settings import BOTH, NEW_CLUSTER_MATCH, WIDTHS
from iris_mpc.match.audit import Pairs, audit_flags, audit_matches
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits
from iris_mpc.net.link import Epoch
from iris_mpc.net.transports.memory import local_epochs, run_parties
from iris_mpc.tools.bench.timing import median_seconds

_AUDITS = {"a match": audit_matches, "a flag": audit_flags}


def measure(run: Run) -> Iterator[Row]:
    for (name, audit), width in product(_AUDITS.items(), run.pick(WIDTHS, WIDTHS[:1])):
        yield {"audit of": name, "width": str(width), **_cost(run, audit, width)}


def _cost(run: Run, audit: Callable[..., Any], width: int) -> Row:
    epochs = local_epochs([select_backend(run.device, None)[0] for _ in range(3)])
    components = np.random.default_rng(0).integers(0, 256, (3, 2, 1, 2, 2, 8 * width), np.uint8)
    eyes, links = np.full(1, BOTH, np.uint8), [epoch.link for epoch in epochs]

    def party(epoch: Epoch) -> None:
        people = Bits(components[epoch.link.party], components[epoch.link.party - 1])
        pairs = Pairs(people.take(0), eyes, people.take(1), eyes, np.zeros(1, np.int64), np.zeros(1, bool))
        audit(Session(epoch), pairs, NEW_CLUSTER_MATCH)

    with patch.object(links[0], "exchange", wraps=links[0].exchange) as rounds:
        run_parties(epochs, party)
    sent = sum(size for link in links for size in link.bytes_sent.values())
    seconds = median_seconds(lambda: run_parties(epochs, party), time.process_time, run.pick(2, 0))
    return {"rounds": rounds.call_count, "MB sent": sent / 3 / MB, "CPU ms": 1000 * seconds / 3}
