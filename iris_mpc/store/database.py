"""The store's one connection, and the proof that it still leads to what this party last wrote."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import DBAPIError

from iris_mpc.errors import ConfigError, StoreError, StoreFullError
from iris_mpc.store.folder import DataFolder

ENGINE_OPTIONS: dict[str, Any] = {"pool_size": 1, "max_overflow": 0, "hide_parameters": True}  # they may be shares
FULL_PAUSE_S = 30  # how long the database counts as full after a write found no room
TIDY_PAUSE_S = 0.2
SPARE_BYTES = 1 << 20  # less than this is not worth giving back to the disk
REWRITE_BYTES = 256 << 20  # the most that is copied while batches wait, to give space back
_TURN_S = 30
_MIGRATING = threading.Lock()  # Alembic keeps its connection in a global, and one process may hold several stores
_POSITION = "SELECT party, cluster_id, marks, (SELECT head FROM batches ORDER BY batch DESC LIMIT 1) FROM party"


class RowsRefusedError(StoreError):
    """The database works, but will not take what a statement holds."""


class DatabaseLostError(StoreError):
    """The party's files were removed or replaced while it ran. Only a restart makes it use them again."""


class Database(ABC):
    """One connection, which any thread may use in its turn. The subclasses hold all that differs between databases.

    Each transaction first compares the database's *position*, which is its owner, local state and newest head, with
    what the last write left. After a difference, or any failure but a lack of room, every use raises that StoreError
    until `open` is called again. So nothing read before is ever mixed with what another state of the database holds.
    """

    def __init__(self, engine: Engine, folder: DataFolder) -> None:
        self.engine, self._folder = engine, folder
        self._lock = threading.RLock()
        self._failure: StoreError | None = StoreError("the database is not open")
        self._position: list[Any] = []
        self._opening = self._wrote = False
        self._has_deleted = True  # there may be space to give back
        self._full_until = self._tidy_at = 0.0
        event.listen(engine, "do_connect", self._refuse_to_reconnect, insert=True)
        event.listen(engine, "after_cursor_execute", self._note_statement)

    @property
    def is_open(self) -> bool:
        return self._failure is None

    def open(self) -> None:
        """Connects, brings the database to the newest format, and takes its position as the true one."""
        with self._lock:
            if not isinstance(self._failure, DatabaseLostError):
                self._failure = None
            self._opening = True
            try:
                with self._turn():
                    with self.engine.begin() as connection:
                        migrate(connection)
                        self._position = self._read_position(connection)
                    self._opened()
                with suppress(OSError):  # release 0.1.0 kept its reserve outside the database
                    (self._folder.path / "reserve").unlink()
            except BaseException as error:
                self.fail(self._failure or StoreError(str(error)))
                raise
            finally:
                self._opening = False

    def close(self) -> None:
        self.fail(StoreError("the database is closed"))

    def fail(self, error: StoreError) -> None:
        """Hangs up. Every use raises this error from now on."""
        with self._lock:
            self._failure = error
            self._hang_up()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._turn():
            with self.engine.begin() as connection:
                self._check_position(connection)
                self._wrote = False
                yield connection
                if not self._wrote:
                    return
                position = self._read_position(connection)
                self._before_commit()
            self._position = position
            self._after_commit()

    def verify(self) -> None:
        """Raises StoreError unless the database is there, and as this party left it."""
        with self.transaction():
            pass

    def is_full(self) -> bool:
        return time.monotonic() < self._full_until or not self._folder.has_room()

    def tidy(self) -> bool:
        """Verifies, and gives some space back to the disk. Returns whether that left traces for `erase`.

        It may be called at any rate: it takes a quarter of the time at most.
        """
        if (start := time.monotonic()) < self._tidy_at:
            return False
        moved = False
        with suppress(StoreFullError), self._turn():
            self.verify()
            moved = self._has_deleted and self._give_back()
        self._tidy_at = time.monotonic() + max(TIDY_PAUSE_S, 3 * (time.monotonic() - start))
        return moved

    @abstractmethod
    def erase(self) -> bool:
        """Removes what deleted rows have left behind, as far as that is possible. False if a reader is in the way."""

    def keep_reserve(self, *, spend: bool) -> None:  # noqa: B027
        """Sets room aside for small writes, where the database is on this party's disk; or lets them have it."""

    def is_nearly_out(self) -> bool:
        """Whether the disk and the reserve together are down to the room that erasures need."""
        return False

    @abstractmethod
    def _give_back(self) -> bool:
        """One short step. It clears `_has_deleted` when none is left, and returns what `tidy` does."""

    @abstractmethod
    def _means_full(self, error: BaseException) -> bool: ...

    def _opened(self) -> None: ...  # noqa: B027

    def _before_commit(self) -> None: ...  # noqa: B027

    def _after_commit(self) -> None:
        self._check_files()

    def _found_full(self) -> None:
        self._full_until = time.monotonic() + FULL_PAUSE_S

    def _hang_up(self) -> None:
        self.engine.dispose()

    def _check_files(self) -> None:
        if not self._folder.is_in_place():
            raise DatabaseLostError(
                f"the data folder {self._folder.path} was removed or replaced under the running party: "
                "stop it, put the folder back or run `iris-mpc recover`, and start it again"
            )

    def _check_position(self, connection: Connection) -> None:
        if self._read_position(connection) != self._position:
            raise StoreError("the database is not as this party left it: it has gone back in time, or was changed")

    def _read_position(self, connection: Connection) -> list[Any]:
        driver: Any = connection.connection.driver_connection  # directly, since every transaction pays for this
        return list(driver.execute(_POSITION))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Waits for the connection, and turns whatever goes wrong with it into a StoreError."""
        if not self._lock.acquire(timeout=_TURN_S):
            raise StoreError("the database's one connection has been busy for too long")
        try:
            if self._failure:
                raise type(self._failure)(*self._failure.args)
            with self._store_errors():
                self._check_files()
                yield
        except StoreFullError:
            self._found_full()
            raise
        except StoreError as error:
            if not self._failure:
                self.fail(type(error)(*error.args))  # a copy, since the traceback may hold shares
            raise
        finally:
            self._lock.release()

    @contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause, driver = getattr(error, "orig", error), self.engine.dialect.loaded_dbapi
            if isinstance(cause.__context__, driver.Error) and not cause.__suppress_context__:
                cause = cause.__context__  # what broke the connection, and not the rollback that then failed
            summary = str(cause).partition("\n")[0]  # later lines may quote a row
            kind = RowsRefusedError if isinstance(cause, driver.IntegrityError | driver.DataError) else StoreError
            kind = StoreFullError if self._means_full(cause) else kind
            raise kind(f"the database failed: {summary}") from None

    def _refuse_to_reconnect(self, *_: Any) -> None:
        if not self._opening:
            raise StoreError("the database failed: its connection was lost")

    def _note_statement(self, _: Any, cursor: Any, statement: str, *__: Any) -> None:
        self._wrote |= not statement.startswith("SELECT")
        self._has_deleted |= statement.startswith("DELETE") and cursor.rowcount != 0


def migrate(connection: Connection, revision: str = "head") -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "iris_mpc.store:migrations")
    try:
        with _MIGRATING:
            command.upgrade(config, revision)
    except CommandError as error:
        raise ConfigError(f"the database was written by a newer iris-mpc, or by another program: {error}") from None
