"""At the start of an epoch: waits until every shard of the three parties has joined it."""

import time
from collections.abc import Callable

from iris_mpc.net.channel import printable
from iris_mpc.net.link import Link
from iris_mpc.server.collective import pool

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.2


def muster(link: Link, obstacle: Callable[[], str | None], waiting: Callable[[str], None]) -> None:
    """Returns once none of the three has an obstacle. Until then each tells `waiting` of all of them."""
    pause_s = _FIRST_PAUSE_S
    while any(obstacles := pool(link, obstacle() or "", str)):
        waiting("; ".join(f"party {party}'s {printable(text)}" for party, text in enumerate(obstacles) if text))
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
