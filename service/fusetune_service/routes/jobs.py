"""Submitting, following and cancelling jobs."""

from typing import Annotated, cast

import structlog
from fastapi import APIRouter, Query, Request, Response

from fusetune_schemas.api import Caller, Job, Page
from fusetune_schemas.options import DEFAULT_BUDGET, TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.queries import CancelQuery, JobQuery, SubmitQuery, WaitQuery
from fusetune_schemas.ranges import parse_ranges
from fusetune_service.access import READ, SUBMIT
from fusetune_service.bodies import receive_module
from fusetune_service.context import Context, Shared
from fusetune_service.problems import documented
from fusetune_service.waiting import WaitingRoom
from fusetune_store import cache, fleet, jobs, runs

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
log = structlog.get_logger()

_ACCEPTED = {
    "model": Job,
    "description": "The job is queued or running.",
    "headers": {"Location": {"required": True, "schema": {"type": "string"}}},
}
_REFUSALS = documented(
    ProblemCode.INVALID_BODY,
    ProblemCode.UNKNOWN_TARGET,
    ProblemCode.NOT_CACHED,
    ProblemCode.AMBIGUOUS_TARGET,
    ProblemCode.TOO_LARGE,
    ProblemCode.UNSUPPORTED_MEDIA,
    ProblemCode.QUEUE_FULL,
)
_MODULE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary", "minLength": 1}}}


@router.post(
    "",
    response_description="The finished job: it was cached, or done within `wait`.",
    responses={202: _ACCEPTED, **_REFUSALS},
    openapi_extra={"requestBody": {"required": True, "content": _MODULE}},
)
async def submit_job(
    request: Request,
    response: Response,
    context: Shared,
    caller: Annotated[Caller, SUBMIT],
    query: Annotated[SubmitQuery, Query()],
) -> Job:
    """The body is the module, in any form, gzipped or not. A retry under the same `Idempotency-Key` header
    gets the same job."""
    options = _options(context, query)
    target_id = await _target(context, query.target)
    async with receive_module(request, context.settings.max_module_bytes) as module:
        wanted = runs.Request(module, target_id, options, query.priority)
        config_id = await context.read(
            cache.find_by_bytes, wanted.shelf, options, module.sha256, cached_only=query.cached_only
        )
        if config_id:
            context.hits[config_id] += 1
            return jobs.hit(config_id, target_id, options, query.name)
        if query.cached_only:
            raise cache.not_cached(wanted.shelf)
        job = await context.write(
            jobs.submit,
            context.queue,
            wanted,
            max_queue=context.settings.max_queue,
            name=query.name,
            submitter=caller.name,
            idempotency_key=request.headers.get("idempotency-key"),
        )
    log.info("job accepted", job=job.id, run=job.run_id, target=target_id, submitter=caller.name)
    job = await _waiting(request).wait(job, query.wait)
    if not job.status.finished:
        response.status_code = 202
        response.headers["Location"] = f"{request.scope['root_path']}{router.prefix}/{job.id}"
    return job


@router.get("", dependencies=[READ])
async def list_jobs(context: Shared, query: Annotated[JobQuery, Query()]) -> Page[Job]:
    """By time of submission. Those answered at once from the cache are counted, but not listed."""
    return await context.read(jobs.list_jobs, query)


@router.get("/{job_id}", dependencies=[READ], responses=documented(ProblemCode.NOT_FOUND))
async def get_job(
    request: Request, context: Shared, job_id: str, query: Annotated[WaitQuery, Query()]
) -> Job:
    return await _waiting(request).wait(await context.read(jobs.get, job_id), query.wait)


@router.delete("/{job_id}", responses=documented(ProblemCode.NOT_FOUND))
async def cancel_job(
    context: Shared, caller: Annotated[Caller, SUBMIT], job_id: str, query: Annotated[CancelQuery, Query()]
) -> Job:
    """Tuning stops unless an identical submission still wants it. A finished job stays as it is."""
    job = await context.write(jobs.cancel, job_id, caller, everyone=query.everyone)
    log.info("cancel requested", job=job.id, run=job.run_id, status=job.status, by=caller.name)
    return job


def _waiting(request: Request) -> WaitingRoom:
    return cast(WaitingRoom, request.app.state.waiting)


def _options(context: Context, query: SubmitQuery) -> TuneOptions:
    limit = context.settings.max_budget
    budget = min(DEFAULT_BUDGET, limit) if query.budget is None else query.budget
    if budget > limit:
        raise Rejection(
            ProblemCode.INVALID_REQUEST, f"The budget is over the limit of {limit:g} s (FUSETUNE_MAX_BUDGET)."
        )
    return TuneOptions(budget=budget, force=query.force, ranges=parse_ranges(query.range))


async def _target(context: Context, wanted: str | None) -> str:
    try:
        return fleet.choose_target((await context.directory()).targets, wanted)
    except Rejection:
        return fleet.choose_target((await context.directory(fresh=True)).targets, wanted)
