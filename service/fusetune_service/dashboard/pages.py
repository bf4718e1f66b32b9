"""The pages. They only read: every change goes from the browser straight to the API."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import NonNegativeInt, StringConstraints

from fusetune_schemas.api import CacheEntry, Job, Page, Stats, Status, TargetStatus, Worker
from fusetune_schemas.base import Schema
from fusetune_schemas.config import TunedConfig
from fusetune_schemas.options import DEFAULT_BUDGET
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_service.dashboard import breakdown
from fusetune_service.dashboard.api import Api, Visit
from fusetune_service.dashboard.rendering import PageRoute, given, render

router = APIRouter(route_class=PageRoute, include_in_schema=False)

Item = TypeVar("Item")
Id = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
"""It becomes one segment of a path in the API."""

_ROWS = 25
_FEW_ROWS = 8
_GLIMPSE = 6
_SOURCE_CHARACTERS = 30_000


@router.get("/")
async def overview_page(request: Request, api: Visit) -> Response:
    running = await api.get(Page[Job], "jobs", query={"status": Status.RUNNING, "limit": _GLIMPSE})
    queued = await api.get(
        Page[Job], "jobs", query={"status": Status.QUEUED, "limit": _GLIMPSE, "order": "asc"}
    )
    return await render(
        request,
        "overview.html",
        stats=await api.get(Stats, "stats"),
        targets=await _targets(api),
        workers=await api.get(list[Worker], "workers"),
        latest=await api.get(Page[CacheEntry], "configs", query={"limit": _GLIMPSE}),
        active=running.items + queued.items,
    )


@router.get("/configs")
async def configs_page(request: Request, api: Visit) -> Response:
    page = await api.get(Page[CacheEntry], "configs", query={**given(request), "limit": _ROWS})
    return await render(request, "configs.html", page=page, rows=_ROWS, targets=await _targets(api))


class ConfigView(Schema):
    fusion: NonNegativeInt | None = None
    """The one to show in full, by its place in the config. By default, the slowest kernel."""
    search: str = ""
    sort: breakdown.Order = "time"
    offset: NonNegativeInt = 0
    refusals: NonNegativeInt = 0
    """The offset into the refused merges."""


@router.get("/configs/{config_id}")
async def config_page(
    request: Request, api: Visit, config_id: Id, view: Annotated[ConfigView, Query()]
) -> Response:
    config = await api.get(TunedConfig, "configs", config_id)
    parts = breakdown.parts_of(config)
    if view.fusion is not None and view.fusion >= len(parts):
        raise Rejection(ProblemCode.NOT_FOUND, f"The config has no fusion number {view.fusion}.")
    foremost = max(parts, key=lambda part: (part.has_kernel, part.share or 0), default=None)
    chosen = foremost if view.fusion is None else parts[view.fusion]
    source = ""
    if chosen and chosen.has_kernel:
        source = await api.text("configs", config_id, "sources", chosen.fusion.fingerprint)
    refusals = breakdown.refusals(config, parts)
    return await render(
        request,
        "config.html",
        config=config,
        entry=await api.get(CacheEntry, "configs", config_id, "entry"),
        siblings=await _siblings(api, config),
        view=view,
        rows=_FEW_ROWS,
        parts=parts,
        page=_page(breakdown.arrange(parts, view.sort, view.search), view.offset, _FEW_ROWS),
        chosen=chosen,
        source=source[:_SOURCE_CHARACTERS],
        source_is_cut=len(source) > _SOURCE_CHARACTERS,
        refusals=_page(refusals, view.refusals, _FEW_ROWS),
        bordering=breakdown.bordering(chosen, refusals) if chosen else [],
        homes={name: part for part in parts for name in part.names},
    )


@router.get("/compare")
async def compare_page(
    request: Request, api: Visit, left: Id, right: Id | None = None, offset: NonNegativeInt = 0
) -> Response:
    first = await api.get(TunedConfig, "configs", left)
    siblings = await _siblings(api, first)
    right = right or next((entry.id for entry in siblings if entry.id != left), None)
    if not right:
        return await render(request, "compare_none.html", config=first)
    second = await api.get(TunedConfig, "configs", right)
    return await render(
        request,
        "compare.html",
        left=first,
        right=second,
        siblings=siblings,
        targets=await _targets(api),
        rows=_ROWS,
        page=_page(breakdown.pair_up(first, second), offset, _ROWS),
    )


@router.get("/jobs")
async def jobs_page(request: Request, api: Visit) -> Response:
    page = await api.get(Page[Job], "jobs", query={**given(request), "limit": _ROWS})
    return await render(request, "jobs.html", page=page, rows=_ROWS, targets=await _targets(api))


@router.get("/jobs/{job_id}")
async def job_page(request: Request, api: Visit, job_id: Id) -> Response:
    job = await api.get(Job, "jobs", job_id)
    entry = await _usable_entry(api, job.config_id) if job.config_id else None
    return await render(request, "job.html", job=job, entry=entry, targets=await _targets(api))


@router.get("/tune")
async def tune_page(request: Request, api: Visit) -> Response:
    return await render(request, "tune.html", targets=await _targets(api), budget=DEFAULT_BUDGET)


async def _targets(api: Api) -> dict[str, TargetStatus]:
    return {target.id: target for target in await api.get(list[TargetStatus], "targets")}


async def _usable_entry(api: Api, config_id: str) -> CacheEntry | None:
    """None once the config is revoked or pruned, which its jobs outlive."""
    found = await api.get(Page[CacheEntry], "configs", query={"search": config_id})
    return next((entry for entry in found.items if entry.id == config_id), None)


async def _siblings(api: Api, config: TunedConfig) -> tuple[CacheEntry, ...]:
    """The latest configs of the same module."""
    return (await api.get(Page[CacheEntry], "configs", query={"fingerprint": config.fingerprint})).items


def _page(items: Sequence[Item], offset: int, rows: int) -> Page[Item]:
    end = offset + rows
    return Page(
        items=tuple(items[offset:end]), total=len(items), next_offset=end if end < len(items) else None
    )
