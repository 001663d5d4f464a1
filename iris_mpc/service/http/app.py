"""The routes of the HTTPS API."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
import structlog
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from iris_mpc.api import Problem, Results
from iris_mpc.cluster.distances import StatsQuery
from iris_mpc.cluster.receipt import ReceiptQuery
from iris_mpc.cluster.rescreen import RescreenRequest
from iris_mpc.errors import IrisMpcError, StoreError, UnreachableError
from iris_mpc.service.health import Health
from iris_mpc.service.http import openapi, receipts
from iris_mpc.service.http.access import Caller
from iris_mpc.service.http.body import read_body
from iris_mpc.service.http.errors import HttpError
from iris_mpc.service.http.fairness import Call, OpenCalls
from iris_mpc.service.http.intake import Accepted, HttpIntake
from iris_mpc.service.http.query import parse_query
from iris_mpc.service.http.reading import LISTINGS, Listing, PageMaker
from iris_mpc.service.http.rescreen import rescreen_job, rescreen_status
from iris_mpc.service.http.stats import read_statistics

if TYPE_CHECKING:  # the ports must open before the database's library has loaded
    from iris_mpc.store.store import Store

T = TypeVar("T")

log = structlog.get_logger()

_REFUSALS = (400, 401, 403, 404, 405, 408, 409, 413, 429, 503)
_LOG_PAUSE_S = 1  # between two refusals of one status, so that a flood of them cannot fill the disk


class Api:
    """The HTTPS API as an ASGI app. It identifies the caller, and hands submissions and commands on."""

    def __init__(
        self, health: Health, command: Callable[[str], Awaitable[object]], store: Callable[[], "Store"]
    ) -> None:
        self._health, self._command, self._store = health, command, store
        self._calls = OpenCalls()
        self._logged_at: dict[int, float] = {}
        self.intake = HttpIntake(health)
        self._pages = PageMaker(health, store, self.intake.require_ready)
        self._refusals = health.monitor.counter("http_refusals", "HTTP requests turned away", "code")
        for status in _REFUSALS:
            self._refusals.labels(status)
        routes = [
            Route("/v1/requests", self._submit, methods=["POST"]),
            Route("/v1/receipts", self._receipts, methods=["POST"]),
            *(Route(f"/v1/{name}", partial(self._read, what), methods=["POST"]) for name, what in LISTINGS.items()),
            Route("/v1/rescreen", self._rescreen, methods=["POST"]),
            Route("/v1/rescreen/progress", self._rescreen_progress),
            Route("/v1/stats", self._stats, methods=["POST"]),
            Route("/v1/status", self._status),
            Route("/v1/openapi.json", self._document),
            *(Route(f"/v1/{name}", partial(self._administer, name), methods=["POST"]) for name in openapi.COMMANDS),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: self._refuse, Exception: self._failed})
        self.app.router.redirect_slashes = False

    async def _submit(self, request: Request) -> Response:
        caller = self._identify(request)
        async with self._holding(request, caller) as call:
            self.intake.require_ready()
            accepted = await self.intake.accept(caller, await read_body(request, partial(self._calls.grow, call)))
            self._calls.drop_body(call)
            return _json(Results(await self.intake.submit(caller, accepted, gone=request.receive)))

    async def _receipts(self, request: Request) -> Response:
        async with self._asking(request, ReceiptQuery, "delete") as (caller, query):
            organisation, settings = self.intake.organisations.of(caller.name), self._health.settings()
            return await self._from_store(partial(receipts.sign_erasures, query, organisation, self._store(), settings))

    async def _read(self, listing: Listing, request: Request) -> Response:
        async with self._asking(request, listing.query, listing.right) as (caller, query):
            page = await self._pages.page(listing, query, self.intake.organisations.of(caller.name))
            return Response(page, media_type="application/json")

    async def _rescreen(self, request: Request) -> Response:
        async with self._asking(request, RescreenRequest, "list") as (caller, asked):
            jobs = [rescreen_job(asked, caller.name, self.intake.access.organisation(caller.name))]
            results = await self.intake.submit(caller, Accepted(asked.attempt, jobs), gone=request.receive)
            return _json(Results(results))

    async def _rescreen_progress(self, request: Request) -> Response:
        caller = self._identify(request)
        self._admit(caller, "list", cost=0)
        with request.state.busy():
            return _json(rescreen_status(self._health.monitor.head, self.intake.organisations.of(caller.name)))

    async def _stats(self, request: Request) -> Response:
        async with self._asking(request, StatsQuery, "audit") as (_, query):
            reporter, settings = self._health.monitor.statistics, self._health.settings()
            return await self._from_store(partial(read_statistics, query, reporter, settings))

    async def _status(self, request: Request) -> Response:
        self._identify(request)
        with request.state.busy():
            return _json(self._health.status())

    async def _document(self, _: Request) -> Response:
        return _json(openapi.document())

    async def _administer(self, name: str, request: Request) -> Response:
        caller = self._identify(request)
        self._admit(caller, "administer")
        log.info("operator command", client=caller.name, command=name)
        async with self._holding(request, caller):
            try:
                return _json(await self._command(name))
            except IrisMpcError as error:
                raise HttpError(503 if isinstance(error, UnreachableError) else 409, str(error)) from None

    @asynccontextmanager
    async def _asking(self, request: Request, kind: type[T], right: str) -> AsyncIterator[tuple[Caller, T]]:
        """The caller and its query, once that is admitted. The connection is held for the block."""
        caller = self._identify(request)
        async with self._holding(request, caller) as call:
            query = parse_query(await read_body(request, partial(self._calls.grow, call)), kind)
            self._admit(caller, right)
            yield caller, query

    def _admit(self, caller: Caller, right: str, cost: int = 1) -> None:
        """Raises HttpError unless the caller has the right and the budget, and the party is ready."""
        self.intake.access.require(caller, [right])
        self.intake.require_ready()
        if cost:
            self.intake.access.charge(caller.name, cost)

    async def _from_store(self, read: Callable[[], object]) -> Response:
        try:
            content = await asyncio.to_thread(read)
        except StoreError as error:
            raise HttpError(503, str(error)) from None
        self.intake.require_ready()  # outside an epoch, the store may be one that has gone back in time
        return _json(content)

    @asynccontextmanager
    async def _holding(self, request: Request, caller: Caller) -> AsyncIterator[Call]:
        """Keeps the connection for as long as it takes, unless the client has more than its share of them."""
        async with self._calls.holding(caller.name) as call:
            with request.state.busy():
                yield call

    def _identify(self, request: Request) -> Caller:
        caller = self.intake.access.identify(request.headers.get("authorization", ""))
        request.state.client = caller.name
        return caller

    async def _refuse(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        status, now = error.status_code, time.monotonic()
        self._refusals.labels(status).inc()
        if now >= self._logged_at.get(status, 0) + _LOG_PAUSE_S:
            self._logged_at[status] = now
            client, address = getattr(request.state, "client", None), request.client and request.client.host
            log.info("refused", status=status, reason=error.detail, client=client, address=address)
        fewer = error.max_requests if isinstance(error, HttpError) else None
        return _json(Problem(self._health.named(error.detail), fewer), status, error.headers)

    async def _failed(self, _: Request, __: Exception) -> Response:
        """Starlette raises the error again afterwards, and uvicorn logs it."""
        self._health.monitor.internal_errors.inc()
        return _json(Problem("internal error; the party's log has the cause"), 500)


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
