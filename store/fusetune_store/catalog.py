"""Stored configs: reading, listing, pinning and revoking."""

import zipfile
from tempfile import TemporaryFile

import sqlalchemy as sa

from fusetune_schemas.api import CacheEntry, Page
from fusetune_schemas.config import TunedConfig
from fusetune_schemas.constants import CODEGEN_EPOCH
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.queries import ConfigQuery
from fusetune_store import chunks
from fusetune_store.cache import Shelf
from fusetune_store.database import Now, has_text
from fusetune_store.paging import fetch_page
from fusetune_store.tables import answers, archive_chunks, configs, documents, fusions

_ANSWERS = sa.exists().where(answers.c.config_id == configs.c.id)
_ENTRIES = sa.select(configs, (_ANSWERS & (configs.c.epoch == CODEGEN_EPOCH)).label("served"))


def shelf_of(entry: CacheEntry) -> Shelf:
    return Shelf(entry.target_id, entry.ranges, entry.epoch)


def find_entries(connection: sa.Connection, ids: list[str]) -> list[CacheEntry]:
    rows = connection.execute(_ENTRIES.where(configs.c.id.in_(ids)))
    return [CacheEntry.model_validate(row) for row in rows.mappings()]


def get_entry(connection: sa.Connection, config_id: str) -> CacheEntry:
    if found := find_entries(connection, [config_id]):
        return found[0]
    raise Rejection(ProblemCode.NOT_FOUND, f"There is no config {config_id!r}.")


def get_usable_entry(connection: sa.Connection, config_id: str) -> CacheEntry:
    entry = get_entry(connection, config_id)
    if entry.revoked_at:
        raise Rejection(ProblemCode.REVOKED, f"Config {config_id} was revoked. Tune its module again.")
    return entry


def get_document(connection: sa.Connection, entry: CacheEntry) -> str:
    """The config as JSON."""
    document: str = connection.execute(sa.select(documents.c.json).filter_by(config_id=entry.id)).scalar_one()
    return document


def get_config(connection: sa.Connection, entry: CacheEntry) -> TunedConfig:
    return TunedConfig.model_validate_json(get_document(connection, entry))


def get_archive(connection: sa.Connection, entry: CacheEntry) -> bytes:
    return b"".join(chunks.read(connection, archive_chunks, entry.id))


def get_source(connection: sa.Connection, config_id: str, fingerprint: str) -> str:
    """The generated kernel of one of a config's fusions."""
    with TemporaryFile() as file:
        file.writelines(chunks.read(connection, archive_chunks, get_usable_entry(connection, config_id).id))
        try:
            return zipfile.ZipFile(file).read(f"sources/{fingerprint}.txt").decode()
        except KeyError:
            raise Rejection(ProblemCode.NOT_FOUND, f"The config has no kernel for {fingerprint!r}.") from None


def list_entries(connection: sa.Connection, query: ConfigQuery) -> Page[CacheEntry]:
    wanted = {"target_id": query.target, **query.model_dump(include={"fingerprint", "outcome", "pinned"})}
    matching = (
        sa.select(configs.c.id)
        .filter_by(**{column: value for column, value in wanted.items() if value is not None})
        .where(configs.c.revoked_at.is_not(None) if query.revoked else configs.c.revoked_at.is_(None))
    )
    if query.search:
        exact = (configs.c.id == query.search) | (configs.c.fingerprint == query.search)
        is_key = connection.scalar(sa.select(sa.exists().where(exact)))
        matching = matching.where(exact if is_key else has_text(connection, configs.c.name, query.search))
    return fetch_page(
        connection, matching, configs.c[query.sort], query, lambda ids: find_entries(connection, ids)
    )


def pin(connection: sa.Connection, config_id: str, pinned: bool) -> CacheEntry:
    connection.execute(configs.update().filter_by(id=config_id).values(pinned=pinned))
    return get_entry(connection, config_id)


def revoke(connection: sa.Connection, config_id: str) -> CacheEntry:
    """Delete a config's file, and drop its fusions, so that tuning again does not rebuild it.

    Its record stays for good, so that no bundle brings it back and every holder of a copy can be told.
    """
    entry = get_entry(connection, config_id)
    if not entry.revoked_at:
        own = {fusion.fingerprint for fusion in get_config(connection, entry).fusions}
        connection.execute(
            fusions.delete().filter_by(shelf=shelf_of(entry).key).where(fusions.c.fingerprint.in_(own))
        )
        connection.execute(answers.delete().filter_by(config_id=config_id))
        connection.execute(archive_chunks.delete().filter_by(owner=config_id))
        connection.execute(configs.update().filter_by(id=config_id).values(revoked_at=Now(), size_bytes=0))
    return get_entry(connection, config_id)
