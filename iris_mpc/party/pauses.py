"""The clients whose searches are paused, as the head lists them, and what they and the operators are told."""

from datetime import UTC, datetime

import structlog
from msgspec.structs import asdict

from iris_mpc.refusals import Code, Refusal
from iris_mpc.store.records import Head, Pause

log = structlog.get_logger()

_CAUSES = {
    "answers": "it has had as many answers about serial id {serial_id} as match.answers_a_person allows",
    "near_misses": "most of its recent searches flagged serial id {serial_id}, and the verdict refuted them",
    "refuted_flags": "the verdict has refuted far more of its flags than match.refuted_flags_a_million allows",
    "broken_batches": "too many of its batches were broken off or cut short, during or after their screen",
    "dodged_audits": "its batches were repeatedly broken off just when an audit of serial id {serial_id} was due",
}

VERIFICATION_PAUSED = Refusal(
    Code.PAUSED, "this client has used up an allowance, so this verification must wait until that refills or is lifted"
)


def current_pauses(head: Head, time: float) -> dict[str, Pause]:
    """By client."""
    return {pause.client: pause for pause in head.pauses if time < pause.until}


def refusal_for(pause: Pause) -> Refusal:
    """It says neither whom the pause concerns, nor which allowance."""
    cause = f"this client has used up an allowance, so its searches are paused until {end_of(pause)}"
    return Refusal(Code.PAUSED, f"{cause}, unless two operators lift that sooner")


def end_of(pause: Pause) -> str:
    return f"{datetime.fromtimestamp(pause.until, UTC):%Y-%m-%d %H:%M} UTC"


def explain(pause: Pause) -> str:
    """For operators only."""
    return _CAUSES[pause.cause].format(serial_id=pause.serial_id)


def for_operators(head: Head, time: float) -> list[dict[str, object]]:
    pauses = current_pauses(head, time).values()
    return [asdict(pause) | {"until": end_of(pause), "reason": explain(pause)} for pause in pauses]


def log_new_pauses(before: Head, after: Head) -> None:
    for pause in after.pauses:
        if pause not in before.pauses:
            log.error("a client's searches are paused", client=pause.client, reason=explain(pause), until=end_of(pause))
