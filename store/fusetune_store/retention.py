"""Forgetting what is old, and what no longer fits."""

import sqlalchemy as sa

from fusetune_store.database import Database, Now
from fusetune_store.tables import answers, configs, fingerprints, fusions, runs, workers

_DAY = 24 * 3600
_BATCH = 200
_MAY_GO = ~configs.c.pinned & configs.c.revoked_at.is_(None)


def prune_history(database: Database, days: float) -> None:
    """Drop old finished jobs, and workers that died over an hour ago."""
    with database.write() as connection:
        connection.execute(runs.delete().where(runs.c.finished_at < Now() - days * _DAY))
        connection.execute(workers.delete().where(workers.c.expires_at < Now() - 3600))


def prune_cache(database: Database, days: float | None, max_bytes: int | None) -> int:
    """Drop configs unused for `days`, then the least recently used until the rest fit in `max_bytes`.

    Pinned configs stay, and count towards the size. The records of revoked ones stay. Returns how many went.
    """
    with database.connect() as connection:
        doomed = _doomed(connection, days, max_bytes)
    dropped = 0
    for start in range(0, len(doomed), _BATCH):  # In batches, so that other writers get their turn.
        with database.write() as connection:
            unchanged = sa.tuple_(configs.c.id, configs.c.used_at).in_(doomed[start : start + _BATCH])
            dropped += connection.execute(configs.delete().where(unchanged, _MAY_GO)).rowcount
    with database.write() as connection:
        if days is not None:
            connection.execute(fusions.delete().where(fusions.c.saved_at < Now() - days * _DAY))
        if dropped:
            answered = sa.exists().where(
                answers.c.shelf == fingerprints.c.shelf, answers.c.fingerprint == fingerprints.c.fingerprint
            )
            connection.execute(fingerprints.delete().where(~answered))
    return dropped


def _doomed(connection: sa.Connection, days: float | None, max_bytes: int | None) -> list[tuple[str, float]]:
    keeping_order = (configs.c.pinned.desc(), configs.c.used_at.desc(), configs.c.id)
    filled = sa.func.sum(configs.c.size_bytes).over(order_by=keeping_order).label("filled")
    ranked = sa.select(configs.c.id, configs.c.used_at, _MAY_GO.label("may_go"), filled).subquery()
    reasons = []
    if days is not None:
        reasons.append(ranked.c.used_at < Now() - days * _DAY)
    if max_bytes is not None:
        reasons.append(ranked.c.filled > max_bytes)
    if not reasons:
        return []
    query = sa.select(ranked.c.id, ranked.c.used_at).where(ranked.c.may_go, sa.or_(*reasons))
    return [(row.id, row.used_at) for row in connection.execute(query)]
