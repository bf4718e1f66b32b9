"""The cache's three levels: submitted bytes, module fingerprint and single fusion."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import sqlalchemy as sa

from fusetune_schemas.base import digest
from fusetune_schemas.config import FusionSearch, Outcome, TunedConfig
from fusetune_schemas.constants import CODEGEN_EPOCH
from fusetune_schemas.options import InputRange, TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.queries import LABEL_LENGTH
from fusetune_schemas.ranges import format_range
from fusetune_store import chunks, counts, fleet
from fusetune_store.database import Now, upsert
from fusetune_store.tables import answers, archive_chunks, configs, documents, fingerprints, fusions


@dataclass(frozen=True)
class Shelf:
    """The part of the cache that one job sees. Nothing is ever served from another."""

    target_id: str
    ranges: tuple[InputRange, ...] = ()
    epoch: int = CODEGEN_EPOCH

    @cached_property
    def key(self) -> str:
        return digest(self.target_id, str(self.epoch), *sorted(map(format_range, self.ranges)))[:32]


# Built once, since these are all that a cache hit runs.
_ANSWERS: sa.Select[str] = sa.select(answers.c.config_id).where(
    answers.c.shelf == sa.bindparam("shelf"),
    answers.c.cut_at.is_(None) | (answers.c.cut_at >= sa.bindparam("budget")),
)
_BY_FINGERPRINT = _ANSWERS.where(answers.c.fingerprint == sa.bindparam("key"))
_BY_BYTES = _ANSWERS.where(
    answers.c.fingerprint
    == sa.select(fingerprints.c.fingerprint)
    .where(fingerprints.c.shelf == sa.bindparam("shelf"), fingerprints.c.module_sha256 == sa.bindparam("key"))
    .scalar_subquery()
)


def find_by_bytes(
    connection: sa.Connection, shelf: Shelf, options: TuneOptions, sha256: str, *, cached_only: bool = False
) -> str | None:
    """A search that was cut short answers no larger budget, unless the caller will not tune in any case."""
    if options.force:
        return None
    budget = 0.0 if cached_only else options.budget
    return connection.scalar(_BY_BYTES, {"shelf": shelf.key, "budget": budget, "key": sha256})


def find_by_fingerprint(
    connection: sa.Connection, shelf: Shelf, options: TuneOptions, fingerprint: str
) -> str | None:
    if options.force:
        return None
    return connection.scalar(
        _BY_FINGERPRINT, {"shelf": shelf.key, "budget": options.budget, "key": fingerprint}
    )


def not_cached(shelf: Shelf) -> Rejection:
    return Rejection(ProblemCode.NOT_CACHED, f"No config for {shelf.target_id} is cached for these bytes.")


def find_fusion(connection: sa.Connection, shelf: Shelf, fingerprint: str) -> FusionSearch | None:
    found = connection.scalar(sa.select(fusions.c.json).filter_by(shelf=shelf.key, fingerprint=fingerprint))
    return FusionSearch.model_validate_json(found) if found else None


def save_fusion(connection: sa.Connection, shelf: Shelf, search: FusionSearch) -> None:
    document = search.model_dump_json(include=set(FusionSearch.model_fields))
    row = {"shelf": shelf.key, "fingerprint": search.fingerprint, "json": document, "saved_at": Now()}
    upsert(connection, fusions, row)


def save_config(connection: sa.Connection, shelf: Shelf, config: TunedConfig, archive: bytes) -> bool:
    """Store a config with its `.tuned` file. False if its id is there already: configs never change."""
    if connection.scalar(sa.select(configs.c.id).filter_by(id=config.id)):
        return False
    fleet.register_target(connection, config.target)
    row = {
        **config.model_dump(include={"id", "fingerprint", "epoch", "outcome", "speedup"}),
        "name": config.name[:LABEL_LENGTH],
        "target_id": shelf.target_id,
        "ranges": [bounds.model_dump() for bounds in shelf.ranges],
        "stock_seconds": config.stock.median,
        "tuned_seconds": config.tuned.median,
        "fusion_count": len(config.fusions),
        "sha256": hashlib.sha256(archive).hexdigest(),
        "size_bytes": len(archive),
    }
    connection.execute(configs.insert(), row)
    connection.execute(documents.insert(), {"config_id": config.id, "json": config.model_dump_json()})
    chunks.write(connection, archive_chunks, config.id, io.BytesIO(archive))
    return True


def serve(connection: sa.Connection, shelf: Shelf, config: TunedConfig) -> None:
    """Make a stored config the answer for its fingerprint. A degraded one never is."""
    if config.outcome is not Outcome.DEGRADED:
        row = {"shelf": shelf.key, "fingerprint": config.fingerprint, "config_id": config.id}
        upsert(connection, answers, row | {"cut_at": None if config.complete else config.budget})


def remember_bytes(connection: sa.Connection, shelf: Shelf, sha256: str, fingerprint: str) -> None:
    upsert(
        connection, fingerprints, {"shelf": shelf.key, "module_sha256": sha256, "fingerprint": fingerprint}
    )


def record_hits(connection: sa.Connection, hits: Mapping[str, int]) -> None:
    """Count hits, given by config id. Use also keeps a config from expiring."""
    # A statement for each distinct count, of which there are few however many configs were hit.
    for more, ids in groupby(sorted(hits, key=hits.__getitem__), hits.__getitem__):
        counted = configs.update().where(configs.c.id.in_(list(ids)))
        connection.execute(counted.values(hits=configs.c.hits + more, used_at=Now()))
    counts.add(connection, counts.Counter.HITS, sum(hits.values()))
