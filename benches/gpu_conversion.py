"""People a second that one party converts from stored bits to spectra: a third of the time of three on one device."""

import argparse
import json
import time

import numpy as np

from iris_mpc.bench.timing import median_seconds
from iris_mpc.compute.select import select_backend
from iris_mpc.iris.settings import WIDTHS
from iris_mpc.match.spectra import convert
from iris_mpc.mpc.session import Session
from iris_mpc.mpc.shares import Bits
from iris_mpc.net.link import Epoch
from iris_mpc.net.memory import local_epochs, run_parties


def people_per_second(device: str, width: int, people: int, budget_s: float) -> float:
    epochs = local_epochs([select_backend(device, None)[0] for _ in range(3)])
    components = np.random.default_rng(0).integers(0, 256, (3, people, 2, 2, 8 * width), np.uint8)

    def party(epoch: Epoch) -> None:
        convert(Session(epoch), Bits(components[epoch.link.party], components[epoch.link.party - 1]))

    return 3 * people / median_seconds(lambda: run_parties(epochs, party), time.perf_counter, budget_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--people", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=3)
    given = parser.parse_args()
    for width in WIDTHS:
        rate = people_per_second(given.device, width, given.people, given.seconds)
        print(json.dumps({"device": given.device, "width": width, "people_per_second": round(rate)}))
