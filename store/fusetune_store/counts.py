"""Totals that outlive the rows that they count."""

from enum import StrEnum

import sqlalchemy as sa

from fusetune_store.database import upsert
from fusetune_store.tables import counters


class Counter(StrEnum):
    HITS = "hits"
    MISSES = "misses"
    WORKERS_LOST = "workers_lost"


def add(connection: sa.Connection, counter: Counter, amount: int = 1) -> None:
    upsert(connection, counters, {"name": counter, "value": amount}, {"value": counters.c.value + amount})


def read(connection: sa.Connection) -> dict[Counter, int]:
    stored = {row.name: row.value for row in connection.execute(counters.select())}
    return {counter: stored.get(counter, 0) for counter in Counter}
