"""Targets, and the workers that serve them."""

import os
import socket
from collections.abc import Sequence

import sqlalchemy as sa

from fusetune_schemas.api import Status, TargetStatus, Worker
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.target import Target
from fusetune_store.database import Now, upsert
from fusetune_store.tables import runs, targets, workers

ALIVE = workers.c.expires_at > Now()


def register_target(connection: sa.Connection, target: Target) -> None:
    upsert(connection, targets, {"id": target.id, "document": target.model_dump(mode="json")})


def beat(connection: sa.Connection, worker_id: str, target_id: str, lease: float) -> None:
    """Vouch for the calling process for `lease` seconds more."""
    times = {"seen_at": Now(), "expires_at": Now() + lease}
    identity = {"id": worker_id, "target_id": target_id, "host": socket.gethostname(), "pid": os.getpid()}
    upsert(connection, workers, identity | times, times)


def leave(connection: sa.Connection, worker_id: str) -> None:
    connection.execute(workers.delete().filter_by(id=worker_id))


def list_workers(connection: sa.Connection) -> list[Worker]:
    run = sa.select(runs.c.id).filter_by(status=Status.RUNNING, worker_id=workers.c.id).limit(1)
    query = sa.select(workers, ALIVE.label("alive"), run.scalar_subquery().label("run_id"))
    rows = connection.execute(query.order_by(workers.c.started_at.desc()))
    return [Worker.model_validate(row) for row in rows.mappings()]


def list_targets(connection: sa.Connection) -> list[TargetStatus]:
    def count(table: sa.Table, condition: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
        return (
            sa.select(sa.func.count()).where(table.c.target_id == targets.c.id, condition).scalar_subquery()
        )

    query = sa.select(
        targets.c.document,
        count(workers, ALIVE),
        count(runs, runs.c.status == Status.QUEUED),
        count(runs, runs.c.status == Status.RUNNING),
    )
    return [
        TargetStatus(**document, workers=alive, queued=queued, running=running)
        for document, alive, queued, running in connection.execute(query.order_by(targets.c.id))
    ]


def choose_target(known: Sequence[TargetStatus], wanted: str | None) -> str:
    """The id of the one target that `wanted` can mean: it is an id, a platform, or None for any."""
    matches = [target for target in known if wanted in (None, target.id, target.platform)]
    # An upgrade leaves a target behind on the same device, which must not make every request ambiguous.
    manned = {target.device for target in matches if target.workers}
    matches = [target for target in matches if target.workers or target.device not in manned]
    if len(matches) == 1:
        return matches[0].id
    if not known:
        raise Rejection(ProblemCode.UNKNOWN_TARGET, "No target is known yet. Start one: fusetune worker")
    choices = "; ".join(f"{each.id} ({each.device}, jaxlib {each.jaxlib})" for each in matches or known)
    if matches:
        raise Rejection(ProblemCode.AMBIGUOUS_TARGET, f"Name a target, as there are several: {choices}.")
    raise Rejection(ProblemCode.UNKNOWN_TARGET, f"There is no target {wanted!r}. Known are: {choices}.")
