"""A worker's heartbeat, and its watch on the run in hand."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa
import structlog

from fusetune_store import fleet, runs
from fusetune_store.database import UNREACHABLE, Database
from fusetune_store.queue import Delivery

_TICK_SECONDS = 0.25
_BEATS_PER_LEASE = 6

log = structlog.get_logger()


@dataclass
class Watched:
    """What the tuning thread and the pulse tell each other, so that tuning never waits to be heard."""

    delivery: Delivery
    progress: tuple[float, str] = (0, "")
    reported: tuple[float, str] = (0, "")
    lost: threading.Event = field(default_factory=threading.Event)
    """Set once the run is cancelled, or has gone to another worker."""

    def report(self, progress: float, stage: str) -> None:
        self.progress = (progress, stage)


@dataclass
class Pulse:
    database: Database
    worker_id: str
    target_id: str
    lease: float
    file: Path | None = None
    """Touched at each heartbeat, for a container's health check."""
    watched: Watched | None = None
    _beaten_at: float = -math.inf

    @contextmanager
    def beating(self) -> Iterator[None]:
        with self.database.connect() as connection:
            self._beat(connection)
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop], name="pulse", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            with suppress(*UNREACHABLE), self.database.connect() as connection:
                fleet.leave(connection, self.worker_id)

    def _run(self, stop: threading.Event) -> None:
        interval = self.lease / _BEATS_PER_LEASE
        while not stop.wait(min(_TICK_SECONDS, interval)):
            try:
                with self.database.connect() as connection:
                    if watched := self.watched:
                        _watch(connection, watched)
                    if time.monotonic() - self._beaten_at >= interval:
                        self._beat(connection)
            except Exception as error:
                log.warning("heartbeat failed", error=str(error))
                stop.wait(min(1, interval))

    def _beat(self, connection: sa.Connection) -> None:
        fleet.beat(connection, self.worker_id, self.target_id, self.lease)
        self._beaten_at = time.monotonic()
        if self.file:
            self.file.touch()


def _watch(connection: sa.Connection, watched: Watched) -> None:
    if not runs.is_current(connection, watched.delivery):
        watched.lost.set()
    elif (progress := watched.progress) != watched.reported:
        runs.report(connection, watched.delivery, *progress)
        watched.reported = progress
