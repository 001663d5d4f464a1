"""The party's side of the control socket. It stands apart so that operators' commands need not load its libraries."""

from collections.abc import Callable, Mapping

import msgspec
import structlog
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from iris_mpc.errors import IrisMpcError, summary
from iris_mpc.service.control import STATUSES, Handler
from iris_mpc.service.logs import redacted

log = structlog.get_logger()


def control_app(commands: Mapping[str, Handler], count_failure: Callable[[], object]) -> Starlette:
    """Every error reaches the caller. One that nobody expected is also logged and counted."""

    async def run(request: Request) -> Response:
        with request.state.busy():
            try:
                reply = await commands[request.url.path[1:]](msgspec.json.decode(await request.body()))
            except IrisMpcError as error:
                return Response(str(error), STATUSES.get(type(error), 409))
            except Exception as error:
                count_failure()
                log.exception("a command has failed", command=request.url.path[1:])
                cause = f"{type(error).__name__}: {redacted(summary(error))}"
                return Response(f"the command failed in the party, whose log has the details ({cause})", 500)
        return Response(msgspec.json.encode(reply))

    return Starlette(routes=[Route(f"/{name}", run, methods=["POST"]) for name in commands])
