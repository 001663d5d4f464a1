"""Finds out why a submission is stuck when it did reach all three parties, but not as the same one.

Its jobs then have different queue ids, which to the batch loop looks as if they had been lost on the way.
"""

import asyncio
import hashlib
from collections.abc import Sequence

import msgspec

from iris_mpc.party.batch.job import Job
from iris_mpc.party.queue.notices import NoticeBoard

MAX_POSTED = 64
LINGER_S = 10  # after this party has given a submission up, so that the peers can still compare theirs
_TOPIC = "stuck submissions"

_Digests = dict[str, bytes]  # by what they are of, in words


class StuckSubmissions:
    """Shows the peers digests of the public fields of submissions that wait for them. It is for the event loop."""

    def __init__(self, notices: NoticeBoard) -> None:
        self._notices = notices
        self._posted: dict[str, _Digests] = {}  # by attempt

    def difference(self, attempt: str, jobs: Sequence[Job]) -> str | None:
        """Posts the submission, and names the first way in which a peer's copy of it is known to differ."""
        if attempt not in self._posted:
            self._posted[attempt] = _digests(jobs)
            self._posted = dict(list(self._posted.items())[-MAX_POSTED:])
            self._notices.post(_TOPIC, self._posted)
        for party, posted in sorted(self._notices.read(_TOPIC, dict[str, _Digests]).items()):
            for subject, digest in self._posted[attempt].items():
                if posted.get(attempt, {}).get(subject, digest) != digest:
                    return f"party {party} has this attempt with {subject}; only the eyes' parts may differ"
        return None

    def forget(self, attempt: str) -> None:
        if attempt in self._posted:
            asyncio.get_running_loop().call_later(LINGER_S, self._take_down, attempt)

    def _take_down(self, attempt: str) -> None:
        self._posted.pop(attempt, None)
        self._notices.post(_TOPIC, self._posted or None)


def _digests(jobs: Sequence[Job]) -> _Digests:
    subjects = {
        "another number of requests": len(jobs),
        "different request ids": [job.request_id for job in jobs],
        "another name for its client, which the operators must add under one name": jobs[0].client,
        "another organisation for its client, on which the operators must agree": jobs[0].organisation,
        "different kinds, references, serial ids, bindings or other fields": [job.queue_id for job in jobs],
    }
    return {name: hashlib.sha256(msgspec.msgpack.encode(value)).digest()[:8] for name, value in subjects.items()}
