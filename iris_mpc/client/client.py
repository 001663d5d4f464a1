"""The two clients, blocking and asyncio. Each splits templates among three parties and returns what they agree on."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Generic, Self, TypeVar

import msgspec

from iris_mpc.api import KindName, Result
from iris_mpc.client.bulk import BulkCall
from iris_mpc.client.config import ClientConfig
from iris_mpc.client.parties import ClusterStatus, Parties
from iris_mpc.client.person import Person, echoed, rehearsing, replacing
from iris_mpc.client.reading import Reading, When, instant
from iris_mpc.client.receipts import fetch_receipts
from iris_mpc.client.rescreen import OnProgress, run_rescreen
from iris_mpc.client.sealed_file import SealResult, seal_into
from iris_mpc.client.sealing import Sealer, is_sealed
from iris_mpc.client.split import SplitRequest, prepare
from iris_mpc.client.stats import WAIT_S, fetch_statistics
from iris_mpc.client.threads import in_thread, run_blocking
from iris_mpc.cluster.distances import Statistics
from iris_mpc.cluster.file import Cluster
from iris_mpc.cluster.receipt import Receipt
from iris_mpc.cluster.rescreen import RescreenStatus
from iris_mpc.errors import ConfigError
from iris_mpc.kinds import KINDS

People = Iterable[Person | Result]
"""A Result, such as `read_people` gives for a bad record, is passed on in its place."""
PeopleOrIds = Iterable[Person | Result | int]
One = TypeVar("One")
Many = TypeVar("Many")


class BaseClient(Reading, ABC, Generic[One, Many]):
    """The request methods of both clients. `One` is how a subclass returns a result, and `Many` a stream of them.

    An eye is a Template, an open-iris IrisTemplate, its serialised dict, the pipeline's output, or None.
    It may also be an eye of a sealed record, as `read_people` gives it, with that record's other eye.
    A `serial_id` and a `reference` that are given together must name the same person.
    A request that cannot be carried out gives a `rejected` result; only a cluster that gives no answer raises.
    """

    def __init__(self, config: ClientConfig, timeout: float = 120) -> None:
        """`timeout` is the seconds without progress after which a request raises UnreachableError."""
        if not timeout > 0:
            raise ConfigError("the timeout must be a positive number of seconds")
        self.cluster = Cluster.load(config.cluster_file)
        self._binding_key = bytes.fromhex(config.binding_key)
        self.sealer = Sealer(self.cluster, config.name, self._binding_key)
        self._parties = Parties(self.cluster, config.tokens, timeout)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], timeout: float = 120) -> Self:
        return cls(ClientConfig.load(path), timeout)

    def enroll(
        self,
        left: object,
        right: object,
        *,
        request_id: str | None = None,
        reference: str | None = None,
        either_eye_serial_ids: Sequence[int] = (),
        known_matches: Sequence[int] = (),
    ) -> One:
        """Stores the person (`enrolled`), unless they match somebody who is not among `known_matches` (`duplicate`)."""
        person = Person(left, right, request_id, None, reference, either_eye_serial_ids, known_matches=known_matches)
        return self.send("enroll", person)

    def check(
        self, left: object, right: object, *, request_id: str | None = None, either_eye_serial_ids: Sequence[int] = ()
    ) -> One:
        """`duplicate` or `unique`; nothing is stored."""
        return self.send("check", Person(left, right, request_id, either_eye_serial_ids=either_eye_serial_ids))

    def verify(
        self,
        left: object,
        right: object,
        serial_id: int | None = None,
        *,
        reference: str | None = None,
        request_id: str | None = None,
    ) -> One:
        """Whether this is the person with that serial id or reference: `verified` or `not_verified`."""
        return self.send("verify", Person(left, right, request_id, serial_id, reference))

    def update(
        self,
        left: object,
        right: object,
        serial_id: int | None = None,
        *,
        reference: str | None = None,
        request_id: str | None = None,
        either_eye_serial_ids: Sequence[int] = (),
        known_matches: Sequence[int] = (),
        replace: bool = False,
    ) -> One:
        """Gives a person new templates (`updated`), unless they match another outside `known_matches` (`duplicate`).

        They must match the old ones (`not_verified`), unless `replace` is set.
        """
        named = request_id, serial_id, reference, either_eye_serial_ids
        return self.send("update", Person(left, right, *named, known_matches=known_matches, replace=replace))

    def rename(self, serial_id: int, reference: str, *, request_id: str | None = None) -> One:
        """Gives the person with that serial id another reference (`renamed`)."""
        return self.send("rename", Person(None, None, request_id, serial_id, reference))

    def delete(
        self,
        serial_id: int | None = None,
        *,
        reference: str | None = None,
        request_id: str | None = None,
        dry_run: bool = False,
    ) -> One:
        """Erases the person with that serial id or reference. With `dry_run`, it only says so (`would_delete`)."""
        return self.send("delete", Person(None, None, request_id, serial_id, reference, dry_run=dry_run))

    def enroll_many(self, people: People) -> Many:
        return self._many("enroll", people)

    def check_many(self, people: People) -> Many:
        return self._many("check", people)

    def verify_many(self, people: People) -> Many:
        return self._many("verify", people)

    def update_many(self, people: People, *, replace: bool = False) -> Many:
        return self._many("update", replacing(people) if replace else people)

    def rename_many(self, people: People) -> Many:
        """Takes people with a `serial_id` and the new `reference`."""
        return self._many("rename", people)

    def delete_many(self, people: PeopleOrIds, *, dry_run: bool = False) -> Many:
        """Takes serial ids, or people with a `serial_id` or `reference`."""
        return self._many("delete", rehearsing(people) if dry_run else people)

    def import_many(self, people: People) -> Many:
        """Stores people without matching. Importing the same ones again adds nobody."""
        return self._many("import", people)

    @abstractmethod
    def send(self, kind: KindName, person: Person) -> One:
        """One request of any kind."""

    @abstractmethod
    def _many(self, kind: KindName, people: PeopleOrIds) -> Many:
        """The results of `stream`, one by one."""

    def _bulk_call(self, kind: KindName, people: PeopleOrIds) -> closing[BulkCall]:
        return closing(BulkCall((self._prepare(kind, person) for person in people), self._parties))

    def _seal(self, people: People, path: str | os.PathLike[str]) -> list[SealResult]:
        return [result for group in seal_into(path, self.sealer, people) for result in group]

    def _prepare(self, kind: KindName, person: Person | Result | int) -> SplitRequest | Result:
        if isinstance(person, Result):
            return person
        if not isinstance(person, Person):
            if KINDS[kind].has_templates:
                raise TypeError(f"expected a Person, got {type(person).__name__}")
            person = Person(None, None, serial_id=person)
        if is_sealed(person):
            item = self.sealer.prepare(kind, person)
        else:
            item = prepare(kind, person, self.cluster, self._binding_key)
        if isinstance(item, Result):
            return msgspec.structs.replace(item, reference=echoed(person.reference))
        item.own_reference = item.own_reference or echoed(person.reference)
        return item


class Client(BaseClient[Result, Iterator[Result]]):
    """A cluster's client whose calls block. Any thread may call any method, even one that runs an event loop.

    Ctrl-C withdraws the requests that the parties have not begun. `BaseClient` has the methods for each kind.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections."""
        self._parties.close_idle()

    def status(self) -> ClusterStatus:
        """Asks each party once. One that cannot be reached is reported as not ready."""
        return run_blocking(self._parties.status())

    def receipts(self, serial_ids: Iterable[int]) -> list[Receipt]:
        """For each of these people whom this organisation has erased within the retention: a receipt of all three."""
        return run_blocking(fetch_receipts(self._parties, self.cluster, list(serial_ids)))

    def rescreen(
        self, *, everything: bool = False, wait: bool = True, on_progress: OnProgress | None = None
    ) -> RescreenStatus:
        """Compares the organisation's stored people with everybody, or joins the rescreen that is doing so.

        Raises IncompleteRescreenError unless every pair was compared. `on_progress` is called in a background thread.
        """
        return run_blocking(run_rescreen(self._parties, everything, wait, on_progress))

    def stats(self, *, since: When | None = None, wait: float = WAIT_S) -> Statistics:
        """The histograms of distances that the cluster has opened. It waits so many seconds for those that are due."""
        return run_blocking(fetch_statistics(self._parties, instant("since", since), wait))

    def seal(self, people: People, path: str | os.PathLike[str]) -> list[SealResult]:
        """Offline: checks each person, and adds them to a file as parts that are encrypted to the three parties."""
        return self._seal(people, path)

    def send(self, kind: KindName, person: Person) -> Result:
        item = self._prepare(kind, person)
        return item if isinstance(item, Result) else run_blocking(self._parties.submit([item]))[0]

    def stream(self, kind: KindName, people: PeopleOrIds) -> Generator[list[Result], None, None]:
        """The results in input order, in the groups in which they are settled.

        Nothing is sent until you iterate. `people` is read in a background thread, a little ahead of the results.
        """
        with self._bulk_call(kind, people) as call:
            while results := run_blocking(call.next_results()):
                yield results

    def _many(self, kind: KindName, people: PeopleOrIds) -> Iterator[Result]:
        with closing(self.stream(kind, people)) as groups:
            for group in groups:
                yield from group


class AsyncClient(BaseClient[Coroutine[Any, Any, Result], AsyncGenerator[Result, None]]):
    """`Client` for asyncio: await a request, and take bulk results with `async for`. Tasks may share one.

    Cancelling a call withdraws the requests that the parties have not begun.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._parties.close_idle()

    async def status(self) -> ClusterStatus:
        return await self._parties.status()

    async def receipts(self, serial_ids: Iterable[int]) -> list[Receipt]:
        return await fetch_receipts(self._parties, self.cluster, serial_ids)

    async def rescreen(
        self, *, everything: bool = False, wait: bool = True, on_progress: OnProgress | None = None
    ) -> RescreenStatus:
        return await run_rescreen(self._parties, everything, wait, on_progress)

    async def stats(self, *, since: When | None = None, wait: float = WAIT_S) -> Statistics:
        return await fetch_statistics(self._parties, instant("since", since), wait)

    async def seal(self, people: People, path: str | os.PathLike[str]) -> list[SealResult]:
        return await in_thread(lambda: self._seal(people, path))

    async def send(self, kind: KindName, person: Person) -> Result:
        item = self._prepare(kind, person)
        return item if isinstance(item, Result) else (await self._parties.submit([item]))[0]

    async def stream(self, kind: KindName, people: PeopleOrIds) -> AsyncGenerator[list[Result], None]:
        with self._bulk_call(kind, people) as call:
            while results := await call.next_results():
                yield results

    async def _many(self, kind: KindName, people: PeopleOrIds) -> AsyncGenerator[Result, None]:
        async with aclosing(self.stream(kind, people)) as groups:
            async for group in groups:
                for result in group:
                    yield result
