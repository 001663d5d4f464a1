"""The monitoring port: /livez, /readyz and /metrics. None of them waits for a peer or for the batch loop."""

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from iris_mpc.server.http.metrics import PartyCollector

MAX_CONNECTIONS = 32
_CLOSE = {"Connection": "close"}  # one that is kept could reach its idle limit during a later scrape


def monitoring_app(collector: PartyCollector) -> Starlette:
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)

    async def livez(_: Request) -> Response:
        return PlainTextResponse("alive\n", headers=_CLOSE)

    async def readyz(_: Request) -> Response:
        reason = collector.health.not_ready()
        return PlainTextResponse(f"{reason or 'ready'}\n", 503 if reason else 200, _CLOSE)

    async def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers=_CLOSE, media_type=content_type)

    return Starlette(routes=[Route("/livez", livez), Route("/readyz", readyz), Route("/metrics", metrics)])
