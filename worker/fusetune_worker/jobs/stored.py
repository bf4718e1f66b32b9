"""A job's dealings with the cache, which are the same whether it came from the queue or not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from fusetune_schemas.config import FusionSearch
from fusetune_schemas.options import TuneOptions
from fusetune_store import cache, catalog, counts
from fusetune_store.cache import Shelf
from fusetune_store.database import Database
from fusetune_worker.contract import Job, Known, Tuned
from fusetune_worker.jobs.outages import Result, persist


class Tunes(Protocol):
    def tune(self, module: bytes, options: TuneOptions, job: Job) -> Tuned | Known: ...


class Answer(NamedTuple):
    config_id: str
    cached: bool


@dataclass(frozen=True)
class StoredJob:
    """The `Job` that the tuner is given."""

    database: Database
    shelf: Shelf
    options: TuneOptions
    on_progress: Callable[[float, str], None]
    is_stopped: Callable[[], bool]

    def find_config(self, fingerprint: str) -> str | None:
        return self._read(
            lambda reader: cache.find_by_fingerprint(reader, self.shelf, self.options, fingerprint)
        )

    def find_fusion(self, fingerprint: str) -> FusionSearch | None:
        if self.options.force:
            return None
        return self._read(lambda reader: cache.find_fusion(reader, self.shelf, fingerprint))

    def save_fusion(self, search: FusionSearch) -> None:
        persist(
            self.database.write, lambda writer: cache.save_fusion(writer, self.shelf, search), self.is_stopped
        )

    def report(self, progress: float, stage: str) -> None:
        self.on_progress(progress, stage)

    def should_stop(self) -> bool:
        return self.is_stopped()

    def record(self, connection: sa.Connection, module_sha256: str, result: Tuned | Known) -> Answer:
        """Store the tuner's result, as part of the caller's transaction."""
        if isinstance(result, Known):
            answer = Answer(result.config_id, cached=True)
            fingerprint = catalog.get_entry(connection, result.config_id).fingerprint
            cache.record_hits(connection, {result.config_id: 1})
        else:
            fingerprint = result.config.fingerprint
            counts.add(connection, counts.Counter.MISSES)
            # Another worker may have been tuning a renamed copy. The first result stands.
            rival = cache.find_by_fingerprint(connection, self.shelf, self.options, fingerprint)
            answer = Answer(rival or result.config.id, cached=False)
            if not rival:
                cache.save_config(connection, self.shelf, result.config, result.archive)
                cache.serve(connection, self.shelf, result.config)
        cache.remember_bytes(connection, self.shelf, module_sha256, fingerprint)
        return answer

    def _read(self, query: Callable[[sa.Connection], Result]) -> Result:
        return persist(self.database.connect, query, self.is_stopped)
