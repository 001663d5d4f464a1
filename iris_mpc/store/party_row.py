"""The one row that changes: whose store this is, and the party's local state."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from iris_mpc.errors import ConfigError
from iris_mpc.store.records import LocalState, pack, unpack
from iris_mpc.store.rows import select_newest_head
from iris_mpc.store.schema import batches, party

_LOCAL_STATE = msgspec.msgpack.Decoder(LocalState)


class Owner(NamedTuple):
    cluster_id: str
    party: int
    width: int

    def require(self, found: "Owner", what: str) -> None:
        """Raises ConfigError unless `what`, which belongs to `found`, is this owner's."""
        for name, ours, theirs in zip(("cluster", "party", "width"), self, found, strict=True):
            if theirs != ours:
                raise ConfigError(f"{what} belongs to {name} {theirs}, not {ours}")


def select_owner(connection: Connection) -> Owner | None:
    row = connection.execute(select(*party.c[*Owner._fields])).first()
    return Owner(*row) if row else None


def claim(connection: Connection, owner: Owner, what: str) -> None:
    """A store changes hands only while it is empty, as after a start with the wrong cluster file."""
    if (found := select_owner(connection)) == owner:
        return
    if found and connection.scalar(select(batches.c.batch).limit(1)):
        owner.require(found, what)
    connection.execute(delete(party))
    connection.execute(insert(party).values(**owner._asdict(), marks=pack(LocalState())))


def select_local_state(connection: Connection) -> LocalState:
    """If the record is damaged, all but the last batch count as settled, since none starts before that holds."""
    if state := unpack(connection.execute(select(party.c.marks)).scalar_one(), _LOCAL_STATE):
        return state
    head = select_newest_head(connection)
    return LocalState(settled=max(0, head.batch - 1) if head else 0)


def write_local_state(connection: Connection, state: LocalState) -> None:
    marks = pack(state)
    connection.execute(update(party).where(party.c.marks != marks).values(marks=marks))


def mark(connection: Connection, **changes: Any) -> None:
    write_local_state(connection, msgspec.structs.replace(select_local_state(connection), **changes))
