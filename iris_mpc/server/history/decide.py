"""Whose history wins when the three meet. Every party computes the same from the same standings."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from iris_mpc.errors import IrisMpcError
from iris_mpc.store.records import Head, Marks, Rollback


class Impasse(IrisMpcError):
    """The parties cannot serve until an operator acts. The message says how."""


class Standing(Struct, frozen=True):
    head: Head | None  # None if that record is damaged
    marks: Marks
    holds: tuple[bool, ...] = ()  # whether each party's head is part of this party's history


@dataclass(frozen=True)
class Decision:
    head: Head  # the history that wins
    undo_to: list[int | None]  # for each party, the batch after which it forgets everything
    repair: tuple[int, int] | None  # a party, and the batch after which it copies the others' records
    rollbacks: list[Rollback]  # all three parties', or none


def decide(standings: Sequence[Standing]) -> Decision:
    """The newest history that two parties hold wins; but nothing settled is undone unless all three operators ask."""
    shared = [(i, s.head) for i, s in enumerate(standings) if s.head and sum(t.holds[i] for t in standings) >= 2]
    if not shared:
        raise Impasse("no two parties have the same history: restore two of them from backups of the same time")
    winner, head = max(shared, key=lambda item: item[1].batch)
    rollbacks = _rollbacks(standings, head)

    undo_to: list[int | None] = [None] * 3
    repair = None
    for party, standing in enumerate(standings):
        if standing.marks.settled > head.batch and not rollbacks:
            raise Impasse(
                f"party {party} has settled batch {standing.marks.settled}, but no two parties hold more than batch "
                f"{head.batch}: restore another party's data, or run `iris-mpc rollback` at all three"
            )
        if standing.holds[winner]:
            undo_to[party] = head.batch if standing.head != head else None
            continue
        held = (
            standing.head.batch if standing.head and any(s.holds[party] for s in standings if s.holds[winner]) else None
        )
        if held != head.batch - 1 and not standing.marks.recovering and not rollbacks:
            where = "a damaged or different history" if held is None else f"batch {held} of {head.batch}"
            raise Impasse(f"party {party} has {where}: stop it, run `iris-mpc recover` there, and start it again")
        undo_to[party] = None if held else 0
        repair = party, held or 0
    return Decision(head, undo_to, repair, rollbacks)


def _rollbacks(standings: Sequence[Standing], head: Head) -> list[Rollback]:
    """A rollback is spent once the history has left the timeline on which it was asked for."""
    asked = [r if (r := s.marks.rollback) and r.timeline >= head.timeline else None for s in standings]
    if len({r and r.batch for r in asked}) > 1:
        wishes = (f"party {i} has " + (f"rolled back to batch {r.batch}" if r else "not") for i, r in enumerate(asked))
        raise Impasse(f"a rollback needs all three parties to name the same batch: {', '.join(wishes)}")
    rollbacks = [rollback for rollback in asked if rollback]
    if rollbacks and all(checkpoint.batch != rollbacks[0].batch for checkpoint in head.checkpoints):
        raise Impasse(f"batch {rollbacks[0].batch} no longer has a checkpoint: roll back to another")
    return rollbacks
