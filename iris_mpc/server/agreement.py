"""What three SyncStates imply. Every party computes the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.errors import LinkError
from iris_mpc.match.screen import Pace
from iris_mpc.net.link import MAX_LANES
from iris_mpc.server.sync_state import Order, SyncState


@dataclass(frozen=True)
class Agreement:
    common: list[str]  # the queue ids that all three hold, in party 0's order
    deleted: set[str]
    batch_size: int
    pace: Pace
    checkpoint_interval: int
    checkpointed: int
    free_slots: int
    full: list[int]  # the parties whose disks are full
    stopping: list[int]
    time: int
    order: tuple[int, Order, int] | None  # a party, what its operator asked for, and the batch that this names


def agree(states: Sequence[SyncState]) -> Agreement:
    if len({(state.batch, state.digest, state.db_len) for state in states}) > 1:
        raise LinkError(f"the parties' histories differ, at batches {[state.batch for state in states]}")
    deleted = set[str]().union(*(state.deleted_request_ids for state in states))
    held = set(states[1].request_ids).intersection(states[2].request_ids)
    return Agreement(
        common=[queue_id for queue_id in states[0].request_ids if queue_id in held],
        deleted=deleted,
        batch_size=min(MAX_BATCH_SIZE, *(state.batch_size for state in states)),
        pace=Pace(min(state.chunk_pairs for state in states), min(MAX_LANES, max(state.lanes for state in states))),
        checkpoint_interval=max(state.checkpoint_interval for state in states),
        checkpointed=min(state.checkpointed for state in states),
        free_slots=min(state.free_slots for state in states),
        full=[party for party, state in enumerate(states) if state.disk_full],
        stopping=[party for party, state in enumerate(states) if state.stopping],
        time=median_low(state.clock for state in states),
        order=next(((party, s.order, s.order_batch) for party, s in enumerate(states) if s.order), None),
    )
