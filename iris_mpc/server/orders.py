"""What an operator asks of the running cluster through one party: a checkpoint, its release, or a refresh."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from iris_mpc.errors import ConfigError, IrisMpcError, UnreachableError
from iris_mpc.server.history.commit import Draft
from iris_mpc.server.sync_state import MAX_INTEGER, Order
from iris_mpc.store.records import Head

MAX_WAITING = 16
MAX_PINNED = 64


@dataclass
class Ticket:
    order: Order
    batch: int
    reply: Future[dict[str, Any]] = field(default_factory=Future)
    done_in: int | None = None  # the batch that has carried it out


def draft_for(order: Order, batch: int, head: Head) -> Draft:
    """The batch that carries an order out. Raises ConfigError, equally at all three parties."""
    pinned = [checkpoint.batch for checkpoint in head.checkpoints if checkpoint.pinned]
    if order == Order.REFRESH:
        return Draft(head={"refresh_left": head.db_len})
    if order == Order.RELEASE:
        if batch not in pinned:
            raise ConfigError(f"batch {batch} has no pinned checkpoint; the pinned ones are {pinned}")
        return Draft(head={"checkpoints": tuple(c for c in head.checkpoints if c.batch != batch)})
    if len(pinned) >= MAX_PINNED:
        raise ConfigError(f"{len(pinned)} checkpoints are pinned already: release one with --release")
    return Draft(checkpoint=True, pinned=True)


class Orders:
    """Any thread may add; the batch loop does the rest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tickets: list[Ticket] = []

    def add(self, name: str, batch: int | None) -> Future[dict[str, Any]]:
        ticket = Ticket(Order.__members__.get(name.upper(), Order.NONE), batch or 0)
        ticket.reply.set_running_or_notify_cancel()
        with self._lock:
            if not ticket.order or not 0 <= ticket.batch <= MAX_INTEGER:
                ticket.reply.set_exception(ConfigError(f"unknown command {name!r}, or no such batch"))
            elif len(self._tickets) >= MAX_WAITING:
                ticket.reply.set_exception(UnreachableError(f"{MAX_WAITING} commands are waiting already"))
            else:
                self._tickets.append(ticket)
        return ticket.reply

    def next(self) -> Ticket | None:
        with self._lock:
            return next((ticket for ticket in self._tickets if ticket.done_in is None), None)

    def reply(self, head: Head, checkpointed: int, write_error: str | None) -> None:
        """Answers the orders that are settled; a checkpoint, once all three have written it."""
        for ticket in list(self._tickets):
            reached = checkpointed if ticket.order == Order.CHECKPOINT else head.batch
            if ticket.done_in is None or ticket.done_in > reached:
                continue
            if ticket.order == Order.CHECKPOINT and write_error:
                problem = f"batch {ticket.done_in} is pinned, but its spectra could not be written: {write_error}"
                self.fail(ticket, IrisMpcError(problem))
            elif self._remove(ticket):
                people = {"people": head.db_len} if ticket.order == Order.REFRESH else {}
                ticket.reply.set_result({"batch": ticket.done_in, **people})

    def fail(self, ticket: Ticket, error: IrisMpcError) -> None:
        if self._remove(ticket):
            ticket.reply.set_exception(error)

    def fail_all(self, reason: str) -> None:
        for ticket in list(self._tickets):
            self.fail(ticket, UnreachableError(f"the cluster is not ready, and may not have obeyed: {reason}"))

    def _remove(self, ticket: Ticket) -> bool:
        with self._lock:
            found = ticket in self._tickets
            if found:
                self._tickets.remove(ticket)
            return found
