"""Figures over the whole service."""

from itertools import pairwise

import sqlalchemy as sa

from fusetune_schemas.api import Bucket, Stats, Status
from fusetune_schemas.config import Outcome
from fusetune_store import counts, fleet
from fusetune_store.tables import configs, runs

_EDGES = (0, 1.05, 1.25, 1.5, 2, 3, 5, 10)
_KEPT = configs.c.revoked_at.is_(None)


def gather(connection: sa.Connection) -> Stats:
    outcomes = _tally(connection, configs.c.outcome, _KEPT)
    statuses = _tally(connection, runs.c.status)
    speedups = sa.select(configs.c.speedup).where(_KEPT).limit(1)
    totals = counts.read(connection)
    hits, misses = totals[counts.Counter.HITS], totals[counts.Counter.MISSES]
    kept = sum(outcomes.values())
    return Stats(
        configs=kept,
        cache_bytes=connection.scalar(sa.select(sa.func.sum(configs.c.size_bytes))) or 0,
        outcomes={outcome: outcomes.get(outcome, 0) for outcome in Outcome},
        median_speedup=connection.scalar(speedups.order_by(configs.c.speedup).offset(kept // 2)),
        best_speedup=connection.scalar(speedups.order_by(configs.c.speedup.desc())),
        speedups=_histogram(connection),
        hits=hits,
        misses=misses,
        hit_rate=hits / (hits + misses) if hits + misses else None,
        runs={status: statuses.get(status, 0) for status in Status},
        workers=connection.execute(sa.select(sa.func.count()).where(fleet.ALIVE)).scalar_one(),
    )


def _tally(
    connection: sa.Connection, column: sa.Column[str], *where: sa.ColumnElement[bool]
) -> dict[str, int]:
    return dict(connection.execute(sa.select(column, sa.func.count()).where(*where).group_by(column)).all())


def _histogram(connection: sa.Connection) -> tuple[Bucket, ...]:
    reaching = [sa.func.count().filter(configs.c.speedup >= edge) for edge in _EDGES]
    totals = [*connection.execute(sa.select(*reaching).where(_KEPT)).one(), 0]
    return tuple(
        Bucket(low=low, high=high, count=above - beyond)
        for low, high, (above, beyond) in zip(_EDGES, [*_EDGES[1:], None], pairwise(totals), strict=True)
    )
