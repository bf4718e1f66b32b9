"""Turns templates into responses, and a refused request into a page that says why."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import cache, partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from fusetune_schemas.api import Scope
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_service.dashboard import charts, formats, graph

_POLICY = (
    "default-src 'none'",
    *(f"{kind} 'self'" for kind in ("script-src", "style-src", "img-src", "connect-src", "form-action")),
    "base-uri 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= formats.FILTERS
    environment.globals |= {"charts": charts, "draw": graph.draw, "Scope": Scope}
    environment.globals["version"] = version("fusetune")
    return environment


async def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    def html() -> str:
        return _templates().get_template(template).render(values)

    values |= {
        "root": request.scope["root_path"],
        "server": str(request.base_url).rstrip("/"),
        "visitor": getattr(request.state, "caller", None),
        "asked": given(request),
        "link": partial(_link, request),
    }
    return HTMLResponse(await run_in_threadpool(html), status, _HEADERS)


def given(request: Request) -> dict[str, str]:
    """The query, less the fields that a form left blank."""
    return {name: value for name, value in request.query_params.items() if value}


def _link(request: Request, **changes: object) -> str:
    """This page with other parameters. None drops one."""
    query = {name: value for name, value in (given(request) | changes).items() if value is not None}
    return f"?{urlencode(query)}"


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return partial(_explaining, super().get_route_handler())


async def _explaining(handle: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
    try:
        return await handle(request)
    except RequestValidationError as error:
        names = ", ".join(str(fault["loc"][-1]) for fault in error.errors())
        problem = Rejection(ProblemCode.INVALID_REQUEST, f"The address needs a valid {names}.").problem
    except Rejection as rejection:
        problem = rejection.problem
    if problem.code is not ProblemCode.UNAUTHORIZED:
        return await render(request, "problem.html", problem.status, problem=problem)
    response = await render(request, "sign_in.html", problem.status)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
