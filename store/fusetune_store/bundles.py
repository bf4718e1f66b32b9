"""The cache as one zip file, to carry to a site with no network."""

import hashlib
import zipfile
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
from fusetune_store import cache, catalog
from fusetune_store.database import Database
from fusetune_store.tables import configs, fingerprints

_MANIFEST = "manifest.json"


class Record(Schema):
    """Stands beside each `.tuned` file."""

    entry: CacheEntry
    config: TunedConfig
    modules: tuple[str, ...]
    """The hashes of the submitted files that are known to have this fingerprint."""


class Manifest(Schema):
    format_version: Literal[1] = 1
    count: int


def export(database: Database, path: Path, ids: Sequence[str] = (), target_id: str | None = None) -> int:
    """Write the configs `ids`, or else all that are not revoked. Returns how many."""
    with database.connect() as connection:
        every = sa.select(configs.c.id).filter_by(revoked_at=None).order_by(configs.c.created_at)
        ids = ids or connection.scalars(every.filter_by(target_id=target_id) if target_id else every).all()
        entries = [catalog.get_usable_entry(connection, config_id) for config_id in ids]
        with zipfile.ZipFile(path, "w") as bundle:
            for index, entry in enumerate(entries):
                known = sa.select(fingerprints.c.module_sha256).filter_by(
                    shelf=catalog.shelf_of(entry).key, fingerprint=entry.fingerprint
                )
                config = catalog.get_config(connection, entry)
                record = Record(entry=entry, config=config, modules=tuple(connection.scalars(known)))
                bundle.writestr(f"{index}.json", record.model_dump_json(), zipfile.ZIP_DEFLATED)
                bundle.writestr(f"{index}.tuned", catalog.get_archive(connection, entry))
            bundle.writestr(_MANIFEST, Manifest(count=len(entries)).model_dump_json())
    return len(entries)


def import_(database: Database, path: Path) -> int:
    """Add the configs that are not here yet, and return how many. A damaged bundle adds none."""
    try:
        with zipfile.ZipFile(path) as bundle:
            indices = range(Manifest.model_validate_json(bundle.read(_MANIFEST)).count)
            for index in indices:
                _read(bundle, index)
            return sum(_add(database, *_read(bundle, index)) for index in indices)
    except (zipfile.BadZipFile, KeyError, pydantic.ValidationError) as error:
        raise Rejection(
            ProblemCode.INVALID_BODY, f"{path} is damaged, or is not from `fusetune cache export`: {error}"
        ) from None


def _read(bundle: zipfile.ZipFile, index: int) -> tuple[Record, bytes]:
    record = Record.model_validate_json(bundle.read(f"{index}.json"))
    archive = bundle.read(f"{index}.tuned")
    if hashlib.sha256(archive).hexdigest() != record.entry.sha256:
        raise zipfile.BadZipFile(f"config {record.entry.id} does not match its hash")
    return record, archive


def _add(database: Database, record: Record, archive: bytes) -> bool:
    config, shelf = record.config, catalog.shelf_of(record.entry)
    with database.write() as connection:
        # Whatever this site has decided stands: its revocations, and its own answers.
        if catalog.find_entries(connection, [config.id]):
            return False
        cache.save_config(connection, shelf, config, archive)
        catalog.pin(connection, config.id, record.entry.pinned)
        options = TuneOptions(budget=config.budget)
        if record.entry.served and not cache.find_by_fingerprint(
            connection, shelf, options, config.fingerprint
        ):
            cache.serve(connection, shelf, config)
        for sha256 in record.modules:
            cache.remember_bytes(connection, shelf, sha256, config.fingerprint)
    return True
