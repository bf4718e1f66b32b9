"""Every error leaves as an RFC 9457 problem document."""

from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fusetune_schemas.problems import Problem, ProblemCode, Rejection
from fusetune_store.database import UNREACHABLE

MEDIA_TYPE = "application/problem+json"

_HEADERS = {
    ProblemCode.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    ProblemCode.QUEUE_FULL: {"Retry-After": "10"},
    ProblemCode.UNAVAILABLE: {"Retry-After": "1"},
}

log = structlog.get_logger()


def documented(*codes: ProblemCode) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI `responses` for these problems."""
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}
    return {
        int(code.status): {
            "description": ", ".join(f"`{other}`" for other in codes if other.status == code.status),
            "content": content,
        }
        for code in codes
    }


def install(app: FastAPI) -> None:
    known = (Rejection, RequestValidationError, HTTPException, ClientDisconnect, *UNREACHABLE)
    for kind in (*known, Exception):
        app.add_exception_handler(kind, _respond)
    schemas = app.openapi()["components"]["schemas"]
    problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas.update(problem.pop("$defs"), Problem=problem)


async def _respond(request: Request, error: Exception) -> Response:
    problem = _rejection(error).problem
    headers = _HEADERS.get(problem.code)
    if problem.code is ProblemCode.METHOD_NOT_ALLOWED:
        headers = {"Allow": _allowed_methods(request)}
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def _allowed_methods(request: Request) -> str:
    """Starlette names only those of the first route that has this path."""
    path = getattr(request.scope.get("route"), "path", None)
    return ", ".join(request.app.openapi()["paths"].get(path, ["GET"])).upper()


def _rejection(error: Exception) -> Rejection:
    match error:
        case Rejection():
            return error
        case RequestValidationError():
            faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
            return Rejection(ProblemCode.INVALID_REQUEST, "; ".join(faults))
        case HTTPException(status_code=404):
            return Rejection(ProblemCode.NOT_FOUND, "There is nothing at this path. See /openapi.json.")
        case HTTPException(status_code=405):
            return Rejection(ProblemCode.METHOD_NOT_ALLOWED, "This path does not take this method.")
        case ClientDisconnect():
            return Rejection(ProblemCode.INVALID_BODY, "The upload was cut off.")
        case _ if isinstance(error, UNREACHABLE):
            log.warning("database unavailable", error=str(error))
            return Rejection(ProblemCode.UNAVAILABLE, "The database is unavailable. Try again.")
    return Rejection(ProblemCode.INTERNAL, "The service has a fault. Its log has the details.")
