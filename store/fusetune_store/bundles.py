"""The cache as one zip file, to carry to a site with no network."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pydantic
import sqlalchemy as sa

from fusetune_schemas.api import CacheEntry
from fusetune_schemas.base import Schema
from fusetune_schemas.config import TunedConfig
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store import cache, catalog, fleet
from fusetune_store.database import Database
from fusetune_store.tables import configs, fingerprints

_MANIFEST = "manifest.json"


class Record(Schema):
    """Stands beside each `.tuned` file, which for a revoked config is empty."""

    entry: CacheEntry
    config: TunedConfig
    modules: tuple[str, ...]
    """The hashes of the submitted files that are known to have this fingerprint."""


class Manifest(Schema):
    format_version: Literal[1] = 1
    count: int


def export(database: Database, path: Path, ids: Sequence[str] = (), target: str | None = None) -> int:
    """Write the configs `ids`, or else all configs and all revocations. Returns how many configs."""
    with database.connect() as connection:
        named = [catalog.get_usable_entry(connection, config_id) for config_id in ids]
        entries = named or _every_entry(connection, target)
        with zipfile.ZipFile(path, "w") as bundle:
            for index, entry in enumerate(entries):
                record = _record(connection, entry)
                bundle.writestr(f"{index}.json", record.model_dump_json(), zipfile.ZIP_DEFLATED)
                bundle.writestr(f"{index}.tuned", catalog.get_archive(connection, entry))
            bundle.writestr(_MANIFEST, Manifest(count=len(entries)).model_dump_json())
    return sum(not entry.revoked_at for entry in entries)


def import_(database: Database, path: Path) -> int:
    """Add the configs that are not here yet, and return how many. A damaged bundle changes nothing."""
    try:
        with zipfile.ZipFile(path) as bundle:
            indices = range(Manifest.model_validate_json(bundle.read(_MANIFEST)).count)
            for index in indices:
                _read(bundle, index)
            return sum(_add(database, *_read(bundle, index)) for index in indices)
    except (zipfile.BadZipFile, zlib.error, KeyError, pydantic.ValidationError) as error:
        raise Rejection(
            ProblemCode.INVALID_BODY, f"{path} is damaged, or is not from `fusetune cache export`: {error}"
        ) from None


def _every_entry(connection: sa.Connection, target: str | None) -> list[CacheEntry]:
    """The revoked come first, so that on import they make way for their replacements."""
    ids = sa.select(configs.c.id).order_by(configs.c.revoked_at.is_(None), configs.c.created_at)
    if target:
        ids = ids.filter_by(target_id=fleet.choose_target(fleet.list_targets(connection), target))
    return [catalog.get_entry(connection, config_id) for config_id in connection.scalars(ids).all()]


def _record(connection: sa.Connection, entry: CacheEntry) -> Record:
    known = sa.select(fingerprints.c.module_sha256).filter_by(
        shelf=catalog.shelf_of(entry).key, fingerprint=entry.fingerprint
    )
    config = catalog.get_config(connection, entry)
    return Record(entry=entry, config=config, modules=tuple(connection.scalars(known)))


def _read(bundle: zipfile.ZipFile, index: int) -> tuple[Record, bytes]:
    record = Record.model_validate_json(bundle.read(f"{index}.json"))
    archive = bundle.read(f"{index}.tuned")
    if not record.entry.revoked_at and hashlib.sha256(archive).hexdigest() != record.entry.sha256:
        raise zipfile.BadZipFile(f"config {record.entry.id} does not match its hash")
    return record, archive


def _add(database: Database, record: Record, archive: bytes) -> bool:
    """A revocation holds whichever site made it. Otherwise this site's own answers stand."""
    config, shelf = record.config, catalog.shelf_of(record.entry)
    with database.write() as connection:
        is_new = cache.save_config(connection, shelf, config, archive)
        if record.entry.revoked_at:
            catalog.revoke(connection, config.id)
            return False
        if is_new:
            catalog.pin(connection, config.id, record.entry.pinned)
            own = cache.find_by_fingerprint(
                connection, shelf, TuneOptions(budget=config.budget), config.fingerprint
            )
            if record.entry.served and not own:
                cache.serve(connection, shelf, config)
            for sha256 in record.modules:
                cache.remember_bytes(connection, shelf, sha256, config.fingerprint)
        return is_new
