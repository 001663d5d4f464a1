"""What a party that cheats, and has a client's token, learns of one person through three real parties."""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from benches.harness import Row, Run
from tests.support.cluster_attack import ClusterAttack, Plan
from tests.support.offset_attack import OffsetAttack

_NO_LOCK_OUT = (("max_failed_verifications", 10**6),)  # as if it waited out each hour
_SOON_REFILLED = (("searches_a_stray_flag", 1),)  # as if it were patient, in a large register

ATTACKS: list[Any] = [
    Plan("dense flags", flag_rate=0.5),
    Plan("dense flags", flag_rate=0.5, people=1024),
    Plan("tuned flags", flag_rate=0.01),
    Plan("patient flags", flag_rate=0.04, people=256, batch=32, match=_SOON_REFILLED),
    Plan("flags, and matches for them", flag_rate=0.06, match_rate=1, batch=128),
    Plan("matches on a watched person", match_rate=0.06),
    Plan("failed verifications", match_rate=0.85, kind="verify", match=_NO_LOCK_OUT),
    Plan("matches, hanging up if drawn", match_rate=0.06, batch=16, hangs_up="if drawn"),
    Plan("patient flags, hanging up if drawn", 0.04, people=256, batch=32, hangs_up="if drawn", match=_SOON_REFILLED),
    Plan("flags and then matches, hanging up", 0.02, 0.02, batch=64, hangs_up="early"),
]
UNAUDITED = Plan("matches, with audits turned off", match_rate=0.06, match=(("unaudited_answers", 10**9),))
_prepared: Any = cache(OffsetAttack)


def measure(run: Run) -> Iterator[Row]:
    for plan in run.pick([*ATTACKS, UNAUDITED], [Plan("dense flags", 0.5, people=4, queries=32, batch=32)]):
        yield measure_one(plan, run.folder)


def measure_one(plan: Any, folder: Path) -> Row:
    outcome = ClusterAttack(_prepared(plan.queries), plan).run(Path(tempfile.mkdtemp(dir=folder)))
    return {
        "it forges": plan.name,
        "people": plan.people,
        "batch": plan.batch,
        "flags seen": outcome.flags,
        "telling verdicts seen": outcome.verdicts,
        "ends with": outcome.end,
        "distances": ", ".join(f"{distance:.3f}" for distance in outcome.distances),
    }
