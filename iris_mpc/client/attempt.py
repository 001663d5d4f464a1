"""One try at getting a submission answered by all three parties."""

import secrets
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from iris_mpc.api import PartyStatus, Result, Results, Submission
from iris_mpc.client.channel import Call, Channel
from iris_mpc.client.errors import DisagreementError, TransientError
from iris_mpc.client.orders import Order

POLL_S = 1.0
PATIENCE_S = 20.0


@dataclass
class Clock:
    """The time limits that the attempts at one submission share."""

    timeout_s: float
    progress_at: float = field(default_factory=time.monotonic)
    patience_s: float = field(init=False)
    """How long an attempt may look lost before the next one replaces it."""

    def __post_init__(self) -> None:
        self.patience_s = min(PATIENCE_S, self.timeout_s / 4)

    @property
    def left_s(self) -> float:
        return self.progress_at + self.timeout_s - time.monotonic()


class Watch:
    """Asks one party, while it owes an answer, whether it still holds requests and gets on with them."""

    def __init__(self, post: Call[Results]) -> None:
        self.post = post
        self.advanced_at = self.held_at = 0.0
        self._status: PartyStatus | None = None
        self._poll: Call[PartyStatus] | None = None

    def poll(self) -> None:
        """Takes in the last poll's reply and starts the next. It never blocks: the party may be frozen."""
        if self._poll and not self._poll.reply.done():
            return
        previous = self._status
        self._status = self._poll.reply.result() if self._poll and not self._poll.reply.exception() else None
        if self._status and self._status.queued and not self.post.reply.done():
            self.held_at = time.monotonic()
            if previous and self._status.progress > previous.progress:
                self.advanced_at = self.held_at
        self._poll = Call(self.post.channel, "/v1/status", PartyStatus)

    def complaint(self) -> str:
        if not (self._status and self._poll and time.monotonic() - self._poll.sent_at < 2 * POLL_S):
            return "no answer"
        return self._status.reason or ("no progress" if self._status.queued else "the requests are not queued")

    def drop(self) -> None:
        self.post.drop()
        if self._poll:
            self._poll.drop()


def attempt(channels: Sequence[Channel], orders: Sequence[Order], clock: Clock) -> list[Result]:
    """The results on which the three agree. As soon as one fails, the other connections are dropped."""
    name = secrets.token_hex(16)
    bodies = [msgspec.json.encode(Submission(name, [order.copies[c.party] for order in orders])) for c in channels]
    watches = [Watch(Call(c, "/v1/requests", Results, bodies[c.party])) for c in channels]
    try:
        _await_replies(watches, clock)
    finally:
        for watch in watches:
            watch.drop()
    answers = [watch.post.reply.result().results for watch in watches]
    if any(len(answer) != len(orders) for answer in answers):
        raise DisagreementError("the parties did not each give one result for each request")
    return [_agreed(order, results) for order, *results in zip(orders, *answers, strict=True)]


def _await_replies(watches: list[Watch], clock: Clock) -> None:
    while True:
        pause_s = max(0, min(POLL_S, clock.timeout_s / 10, clock.left_s))
        wait([watch.post.reply for watch in watches], pause_s, FIRST_EXCEPTION)
        owing = [watch for watch in watches if not watch.post.reply.done()]
        _raise_failures([watch.post for watch in watches if watch not in owing])
        if not owing:
            return
        for watch in watches:
            watch.poll()
        clock.progress_at = max(clock.progress_at, min(watch.advanced_at for watch in watches))
        alive_at = max(min(watch.held_at for watch in watches), *(watch.post.sent_at for watch in watches))
        if clock.left_s <= 0 or time.monotonic() - alive_at > clock.patience_s:
            clock.patience_s *= 2  # in case they are only slow
            raise TransientError("; ".join(f"{watch.post.channel.name}: {watch.complaint()}" for watch in owing))


def _raise_failures(posts: list[Call[Results]]) -> None:
    reasons, retry_after_s = [], 0.0
    for post in posts:
        try:
            post.reply.result()
        except TransientError as error:
            reasons.append(f"{post.channel.name}: {error}")
            retry_after_s = max(retry_after_s, error.retry_after_s)
    if reasons:
        raise TransientError("; ".join(reasons), retry_after_s)


def _agreed(order: Order, results: list[Result]) -> Result:
    """The one result that all three gave. Only their words for a rejection may differ."""
    first = replace(results[0], request_id=order.plain.request_id, error=None)
    if any(replace(result, error=None) != first for result in results):
        statuses = ", ".join(result.status for result in results)
        raise DisagreementError(f"the parties disagree about request {first.request_id!r} (they say {statuses})")
    if first.status != "rejected":
        return first
    cause = "; ".join(dict.fromkeys(result.error for result in results if result.error))
    return replace(first, error=f"{order.source}: {cause}" if order.source else cause)
