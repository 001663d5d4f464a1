"""How an intake other than HTTP plugs into a running party."""

from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from iris_mpc.server.control import Handler
from iris_mpc.server.health import Health
from iris_mpc.store.records import Outcome


@dataclass(frozen=True)
class Host:
    health: Health
    """With the settings, the inbox and the monitor."""
    recall: Callable[[Collection[bytes]], dict[bytes, Outcome]]
    """Stored outcomes by `Job.key`. It blocks, and raises IrisMpcError."""
    commands: dict[str, Handler] = field(default_factory=dict)
    """An intake may add commands to the control socket."""


# Entered before the batch loop starts, and left after it has stopped, in the party's event loop.
ExtraIntake = Callable[[Host], AbstractAsyncContextManager[object]]
