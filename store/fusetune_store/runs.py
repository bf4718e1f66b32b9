"""A run is the tuning that identical jobs share. Every change of its state is made here.

    queued ──claim──▶ running ──▶ succeeded, failed
       ▲──hand_back──────┘        cancelled, from either

Each function that changes a run needs a connection from `Database.write`.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from fusetune_schemas.api import Status
from fusetune_schemas.base import digest
from fusetune_schemas.constants import CODEGEN_EPOCH
from fusetune_schemas.errors import ErrorCode
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store import chunks, counts
from fusetune_store.cache import Shelf
from fusetune_store.database import Now
from fusetune_store.queue import Delivery, Queue
from fusetune_store.tables import jobs, module_chunks, runs
from fusetune_store.uploads import Upload

_MESSAGE_LENGTH = 4000
_ACTIVE = runs.c.status.in_([Status.QUEUED, Status.RUNNING])


@dataclass(frozen=True)
class Request:
    """What a submitter wants tuned."""

    module: Upload
    target_id: str
    options: TuneOptions
    priority: int = 0

    @property
    def shelf(self) -> Shelf:
        return Shelf(self.target_id, self.options.ranges)

    @property
    def sharing_key(self) -> str:
        return digest(self.module.sha256, self.shelf.key, self.options.model_dump_json(exclude={"ranges"}))


@dataclass(frozen=True)
class Claim:
    options: TuneOptions
    epoch: int
    """That of the service which accepted the run."""
    attempt: int
    job_ids: list[str]


def join_or_start(connection: sa.Connection, queue: Queue, request: Request, max_queue: int) -> str:
    """The id of the active run for `request`, started if there was none."""
    if run := connection.execute(runs.select().filter_by(sharing_key=request.sharing_key)).first():
        if request.priority > run.priority:
            _update(connection, run.id, priority=request.priority)
            if run.status == Status.QUEUED:
                _send(connection, queue, run.id)
        return str(run.id)
    waiting = sa.select(sa.func.count(runs.c.id)).filter_by(status=Status.QUEUED, target_id=request.target_id)
    if connection.execute(waiting).scalar_one() >= max_queue:
        raise Rejection(
            ProblemCode.QUEUE_FULL,
            f"{max_queue} runs are already waiting for {request.target_id} (FUSETUNE_MAX_QUEUE). "
            "Try again later, or add workers.",
        )
    run_id = uuid.uuid4().hex
    connection.execute(
        runs.insert().values(
            id=run_id,
            sharing_key=request.sharing_key,
            target_id=request.target_id,
            epoch=CODEGEN_EPOCH,
            options=request.options.model_dump(mode="json"),
            priority=request.priority,
            status=Status.QUEUED,
        )
    )
    chunks.write(connection, module_chunks, run_id, request.module.open())
    _send(connection, queue, run_id)
    return run_id


def claim(connection: sa.Connection, delivery: Delivery, worker_id: str) -> Claim | None:
    """Take the run, unless the delivery is stale. Claiming twice is harmless."""
    if not (run := _current(connection, delivery)):
        return None
    attempt = run.attempts + (run.status == Status.QUEUED)
    started_at = sa.func.coalesce(runs.c.started_at, Now())
    _update(
        connection,
        run.id,
        status=Status.RUNNING,
        worker_id=worker_id,
        attempts=attempt,
        started_at=started_at,
    )
    return Claim(TuneOptions.model_validate(run.options), run.epoch, attempt, job_ids(connection, run.id))


def job_ids(connection: sa.Connection, run_id: str) -> list[str]:
    return list(connection.scalars(sa.select(jobs.c.id).filter_by(run_id=run_id).order_by(jobs.c.created_at)))


def read_module(connection: sa.Connection, run_id: str) -> bytes:
    return b"".join(chunks.read(connection, module_chunks, run_id))


def is_current(connection: sa.Connection, delivery: Delivery) -> bool:
    """False once the run has ended or gone to another worker."""
    return _current(connection, delivery) is not None


def report(connection: sa.Connection, delivery: Delivery, progress: float, stage: str) -> None:
    connection.execute(runs.update().where(_is(delivery)).values(progress=progress, stage=stage))


def succeed(connection: sa.Connection, delivery: Delivery, config_id: str, cached: bool) -> None:
    _end(connection, _is(delivery), Status.SUCCEEDED, config_id=config_id, cached=cached, progress=1)


def fail(connection: sa.Connection, delivery: Delivery, code: ErrorCode, message: str) -> None:
    _end(connection, _is(delivery), Status.FAILED, error_code=code, error_message=message[:_MESSAGE_LENGTH])


def cancel(connection: sa.Connection, run_id: str) -> None:
    _end(connection, (runs.c.id == run_id) & _ACTIVE, Status.CANCELLED)


def hand_back(connection: sa.Connection, queue: Queue, delivery: Delivery) -> None:
    if is_current(connection, delivery):
        _send(connection, queue, delivery.run_id)


def recover(connection: sa.Connection, queue: Queue, delivery: Delivery, max_attempts: int) -> bool:
    """See to a run whose delivery is spent. Returns whether the run still needed it."""
    if not (run := _current(connection, delivery)):
        return False
    if run.status == Status.RUNNING:
        counts.add(connection, counts.Counter.WORKERS_LOST)
        _update(connection, run.id, losses=run.losses + 1)
        if run.losses + 1 >= max_attempts:
            message = (
                f"{max_attempts} workers in turn died or fell silent while tuning this module. "
                "It may need more memory than they have; see their logs."
            )
            fail(connection, delivery, ErrorCode.WORKER_LOST, message)
    hand_back(connection, queue, delivery)
    return True


def _is(delivery: Delivery) -> sa.ColumnElement[bool]:
    return (runs.c.id == delivery.run_id) & (runs.c.delivery == delivery.number) & _ACTIVE


def _current(connection: sa.Connection, delivery: Delivery) -> Any:
    return connection.execute(runs.select().where(_is(delivery))).first()


def _update(connection: sa.Connection, run_id: str, **values: object) -> Any:
    return connection.execute(runs.update().filter_by(id=run_id).values(values).returning(runs)).one()


def _send(connection: sa.Connection, queue: Queue, run_id: str) -> None:
    """Queue the run under a new delivery, which makes all earlier ones stale."""
    fresh = {"status": Status.QUEUED, "worker_id": None, "progress": 0, "stage": ""}
    run = _update(connection, run_id, delivery=runs.c.delivery + 1, **fresh)
    queue.send(connection, Delivery(run_id, run.delivery), run.target_id, run.priority, run.attempts > 0)


def _end(connection: sa.Connection, which: sa.ColumnElement[bool], status: Status, **values: object) -> None:
    ending = runs.update().where(which).values(status=status, sharing_key=None, stage="", finished_at=Now())
    if run_id := connection.scalar(ending.values(values).returning(runs.c.id)):
        connection.execute(module_chunks.delete().filter_by(owner=run_id))
