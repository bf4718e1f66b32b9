"""How the service and its fleet are doing."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from fusetune_schemas.api import Caller, Health, Stats, TargetStatus, Worker
from fusetune_service.access import READ, check_browser
from fusetune_service.context import Shared
from fusetune_store import fleet, stats

router = APIRouter(tags=["status"])


@router.get("/v1/targets", dependencies=[READ])
async def list_targets(context: Shared) -> list[TargetStatus]:
    return await context.read(fleet.list_targets)


@router.get("/v1/workers", dependencies=[READ])
async def list_workers(context: Shared) -> list[Worker]:
    """The live ones, and those that fell silent in the last hour."""
    return await context.read(fleet.list_workers)


@router.get("/v1/stats", dependencies=[READ])
async def get_stats(context: Shared) -> Stats:
    await context.flush_hits()
    return await context.read(stats.gather)


@router.get("/v1/caller")
async def get_caller(caller: Annotated[Caller, READ]) -> Caller:
    """Checks a token, and tells what it may do."""
    return caller


@router.get("/healthz")
async def get_health(request: Request, context: Shared) -> Health:
    """Whether the database answers. This needs no token."""
    check_browser(context, request)
    await context.read(lambda connection: connection.scalar(sa.select(1)))
    return Health()


@router.get("/metrics", dependencies=[READ], response_class=PlainTextResponse)
async def get_metrics(request: Request, context: Shared) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(await context.read(request.app.state.metrics.render))
