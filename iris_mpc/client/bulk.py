"""Many requests as a stream: one submission at a time, so that order holds, while the next is being prepared."""

import threading
import time
from collections.abc import Generator, Iterable
from queue import Empty, SimpleQueue

from iris_mpc.api import MAX_BATCH_SIZE, Result
from iris_mpc.client.orders import Order
from iris_mpc.client.parties import Parties

SUBMISSION_S = 1.5  # what a submission should take, so that results keep coming
STATUS_S = 1.0  # how long to wait for the batch size, and to trust it
IDLE_S = 0.1  # input that pauses for this long is sent as it is
LINGER_S = 2.0  # and so is input that trickles for this long
DEFAULT_BATCH_SIZE = 64

Item = Order | Result  # a Result needs no party, and only keeps its place


def stream(items: Iterable[Item], parties: Parties) -> Generator[list[Result], None, None]:
    """The results in input order, one list for each submission."""
    sizer, ahead = Sizer(parties), ReadAhead(items)
    try:
        while group := ahead.take(sizer.size()):
            orders = [item for item in group if isinstance(item, Order)]
            started = time.monotonic()
            answers = iter(parties.submit(orders) if orders else ())
            sizer.record(len(orders), time.monotonic() - started)
            yield [next(answers) if isinstance(item, Order) else item for item in group]
    finally:
        ahead.stop()


class Sizer:
    """Chooses how many requests to submit next: whole batches, as many as the cluster answers in SUBMISSION_S."""

    def __init__(self, parties: Parties) -> None:
        self._parties = parties
        self._batch_size = DEFAULT_BATCH_SIZE
        self._asked_at = -STATUS_S
        self._rate = 0.0

    def size(self) -> int:
        if time.monotonic() - self._asked_at >= STATUS_S:
            self._batch_size = min(self._parties.status(STATUS_S).batch_size or self._batch_size, MAX_BATCH_SIZE)
            self._asked_at = time.monotonic()
        batches = int(min(self._rate * SUBMISSION_S, MAX_BATCH_SIZE)) // self._batch_size
        return max(batches, 1) * self._batch_size

    def record(self, requests: int, seconds: float) -> None:
        if requests:
            self._rate = requests / max(seconds, 1e-6)


class ReadAhead:
    """Runs an iterable in a thread of its own, at most one full submission ahead."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._queue: SimpleQueue[Item | None] = SimpleQueue()  # None is the end
        self._room = threading.Semaphore(MAX_BATCH_SIZE)
        self._ended = self._stopped = False
        self._error: BaseException | None = None
        threading.Thread(target=self._read, args=(items,), daemon=True).start()

    def take(self, orders: int) -> list[Item]:
        """Items up to this many orders, or fewer if the input is slow; none at its end.

        An exception of the iterable is raised here, once all that came before it has been taken.
        """
        group: list[Item] = []
        deadline = None
        while orders and len(group) < 2 * MAX_BATCH_SIZE and not self._ended:
            try:
                item = self._queue.get(timeout=deadline and max(0, min(IDLE_S, deadline - time.monotonic())))
            except Empty:
                break
            if item is None:
                self._ended = True
            else:
                self._room.release()
                group.append(item)
                orders -= isinstance(item, Order)
                deadline = deadline or time.monotonic() + LINGER_S
        if self._error and not group:
            raise self._error
        return group

    def stop(self) -> None:
        self._stopped = True
        self._room.release()

    def _read(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._room.acquire()
                if self._stopped:
                    return
                self._queue.put(item)
        except BaseException as error:
            self._error = error
        self._queue.put(None)
