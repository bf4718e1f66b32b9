"""Jobs: each submitter's own handle on a run."""

import uuid
from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa

from fusetune_schemas.api import Caller, Job, JobError, Page, Scope, Status
from fusetune_schemas.base import digest
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.queries import JobQuery
from fusetune_store import cache, catalog, fleet, runs, tables
from fusetune_store.database import Now, has_text
from fusetune_store.paging import fetch_page
from fusetune_store.queue import Queue
from fusetune_store.runs import Request
from fusetune_store.tables import jobs, workers

# A cache hit writes no row: its job's id names the config, from which the job can be told again.
_HIT = "hit-"

_STATUS = sa.case((jobs.c.cancelled_at.is_not(None), Status.CANCELLED.value), else_=tables.runs.c.status)
_JOINED = jobs.join(tables.runs)
_ROWS = sa.select(
    jobs,
    *(column for column in tables.runs.c if column.name not in ("id", "status")),
    _STATUS.label("status"),
    sa.exists().where(workers.c.target_id == tables.runs.c.target_id, fleet.ALIVE).label("manned"),
).select_from(_JOINED)


def hit(config_id: str, target_id: str, options: TuneOptions, name: str) -> Job:
    now = datetime.now(UTC)
    return Job(
        id=_HIT + config_id,
        status=Status.SUCCEEDED,
        progress=1,
        cached=True,
        config_id=config_id,
        name=name,
        target_id=target_id,
        options=options,
        created_at=now,
        finished_at=now,
    )


def submit(
    connection: sa.Connection,
    queue: Queue,
    request: Request,
    *,
    max_queue: int,
    name: str = "",
    submitter: str | None = None,
    idempotency_key: str | None = None,
) -> Job:
    """A job for `request`. Repeating a request under its `idempotency_key` gives the same job."""
    job_id = digest(idempotency_key or uuid.uuid4().hex, submitter or "", request.sharing_key)[:32]
    if known := find(connection, [job_id]):
        return known[0]
    # The run that this request would have joined may have just ended.
    if config_id := cache.find_by_bytes(connection, request.shelf, request.options, request.module.sha256):
        cache.record_hits(connection, {config_id: 1})
        return hit(config_id, request.target_id, request.options, name)
    run_id = runs.join_or_start(connection, queue, request, max_queue)
    connection.execute(jobs.insert(), {"id": job_id, "run_id": run_id, "name": name, "submitter": submitter})
    return get(connection, job_id)


def find(connection: sa.Connection, ids: list[str]) -> list[Job]:
    return [_job(row) for row in connection.execute(_ROWS.where(jobs.c.id.in_(ids))).mappings()]


def get(connection: sa.Connection, job_id: str) -> Job:
    if job_id.startswith(_HIT):
        entry = catalog.get_entry(connection, job_id.removeprefix(_HIT))
        return hit(entry.id, entry.target_id, TuneOptions(ranges=entry.ranges), entry.name)
    if found := find(connection, [job_id]):
        return found[0]
    raise Rejection(ProblemCode.NOT_FOUND, f"There is no job {job_id!r}.")


def finished_among(connection: sa.Connection, ids: Collection[str]) -> list[str]:
    finished = _STATUS.in_([status.value for status in Status if status.finished])
    return list(
        connection.scalars(sa.select(jobs.c.id).select_from(_JOINED).where(jobs.c.id.in_(ids), finished))
    )


def list_jobs(connection: sa.Connection, query: JobQuery) -> Page[Job]:
    matching = sa.select(jobs.c.id).select_from(_JOINED if query.status or query.target else jobs)
    if query.status:
        matching = matching.where(_STATUS.in_([query.status.value]))
    if query.target:
        matching = matching.where(tables.runs.c.target_id == query.target)
    if query.search:
        matching = matching.where(has_text(connection, jobs.c.name, query.search))
    return fetch_page(connection, matching, jobs.c.created_at, query, lambda ids: find(connection, ids))


def cancel(connection: sa.Connection, job_id: str, caller: Caller, *, everyone: bool = False) -> Job:
    """Cancel one job, and its run if no other job wants it. A finished job stays as it is."""
    job = get(connection, job_id)
    if job.run_id is None:
        return job
    if caller.scope is not Scope.ADMIN and (everyone or job.submitter != caller.name):
        raise Rejection(ProblemCode.FORBIDDEN, "Cancelling the jobs of others needs an admin token.")
    if not job.status.finished:
        connection.execute(jobs.update().filter_by(id=job_id).values(cancelled_at=Now()))
    others = sa.select(jobs.c.id).filter_by(run_id=job.run_id, cancelled_at=None).limit(1)
    if everyone or not connection.scalar(others):
        runs.cancel(connection, job.run_id)
    return get(connection, job_id)


def _job(row: sa.RowMapping) -> Job:
    fields = dict(row)
    if row.cancelled_at:  # What the run went on to do for others is not this job's result.
        fields |= {"config_id": None, "cached": False, "stage": "", "finished_at": row.cancelled_at}
    elif row.error_code:
        fields["error"] = JobError(code=row.error_code, message=row.error_message)
    elif row.status == Status.QUEUED and not row.manned:
        fields["warning"] = f"No live worker serves {row.target_id}. Start one with: fusetune worker"
    return Job.model_validate(fields)
