"""Stored configs and their `.tuned` files."""

import base64
import math
from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

import structlog
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from fusetune_schemas.api import CacheEntry, Caller, Page
from fusetune_schemas.config import TunedConfig
from fusetune_schemas.problems import ProblemCode
from fusetune_schemas.queries import ConfigQuery
from fusetune_service.access import ADMIN, READ
from fusetune_service.context import Shared
from fusetune_service.problems import documented
from fusetune_store import catalog, chunks
from fusetune_store.tables import archive_chunks

router = APIRouter(prefix="/v1/configs", tags=["configs"])
log = structlog.get_logger()

_ZIP = "application/zip"
_MISSING = documented(ProblemCode.NOT_FOUND)
_IMMUTABLE: dict[int | str, dict[str, Any]] = {
    304: {"description": "The ETag in `If-None-Match` is current."},
    **documented(ProblemCode.NOT_FOUND, ProblemCode.REVOKED),
}


@router.get("", dependencies=[READ])
async def list_configs(context: Shared, query: Annotated[ConfigQuery, Query()]) -> Page[CacheEntry]:
    return await context.read(catalog.list_entries, query)


@router.get("/{config_id}", dependencies=[READ], response_model=TunedConfig, responses=_IMMUTABLE)
async def get_config(request: Request, context: Shared, config_id: str) -> Response:
    entry = await context.read(catalog.get_usable_entry, config_id)
    headers = _validators(entry)
    if _is_unchanged(request, entry):
        return Response(status_code=304, headers=headers)
    document = await context.read(catalog.get_document, entry)
    return Response(document, headers=headers, media_type="application/json")


@router.get(
    "/{config_id}/module",
    dependencies=[READ],
    response_class=Response,
    responses={200: {"description": "The `.tuned` file.", "content": {_ZIP: {}}}, **_IMMUTABLE},
)
async def get_module(request: Request, context: Shared, config_id: str) -> Response:
    """The ETag is the file's SHA-256."""
    entry = await context.read(catalog.get_usable_entry, config_id)
    headers = _validators(entry)
    if _is_unchanged(request, entry):
        return Response(status_code=304, headers=headers)

    async def pieces() -> AsyncIterator[bytes]:
        # A connection for each piece, so that slow readers cannot use up the pool.
        for position in range(math.ceil(entry.size_bytes / chunks.CHUNK_BYTES)):
            yield await context.read(chunks.read_one, archive_chunks, entry.id, position)

    context.hits[entry.id] += 0  # A build that fetches by id is using the config too.
    headers |= {
        "Content-Length": str(entry.size_bytes),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(entry.name or entry.id, safe='')}.tuned",
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(entry.sha256)).decode()}:",
    }
    return StreamingResponse(pieces(), headers=headers, media_type=_ZIP)


@router.get("/{config_id}/entry", dependencies=[READ], responses=_MISSING)
async def get_entry(context: Shared, config_id: str) -> CacheEntry:
    """What can change about a config, and its file's hash. This outlives a revocation."""
    return await context.read(catalog.get_entry, config_id)


@router.get(
    "/{config_id}/sources/{fingerprint}",
    dependencies=[READ],
    response_class=PlainTextResponse,
    responses=documented(ProblemCode.NOT_FOUND, ProblemCode.REVOKED),
)
async def get_source(context: Shared, config_id: str, fingerprint: str) -> str:
    """The generated kernel of the fusion with this fingerprint."""
    return await context.read(catalog.get_source, config_id, fingerprint)


@router.delete("/{config_id}", responses=_MISSING)
async def revoke_config(context: Shared, caller: Annotated[Caller, ADMIN], config_id: str) -> CacheEntry:
    """It is never served again, and its fusions are tuned afresh."""
    entry = await context.write(catalog.revoke, config_id)
    log.info("config revoked", config=entry.id, by=caller.name)
    return entry


@router.put("/{config_id}/pin", dependencies=[ADMIN], responses=_MISSING)
async def pin_config(context: Shared, config_id: str) -> CacheEntry:
    """Exempt it from retention."""
    return await context.write(catalog.pin, config_id, True)


@router.delete("/{config_id}/pin", dependencies=[ADMIN], responses=_MISSING)
async def unpin_config(context: Shared, config_id: str) -> CacheEntry:
    return await context.write(catalog.pin, config_id, False)


def _validators(entry: CacheEntry) -> dict[str, str]:
    # The content never changes, but a cache has to ask each time, since it may have been revoked.
    return {"ETag": f'"{entry.sha256}"', "Cache-Control": "private, no-cache"}


def _is_unchanged(request: Request, entry: CacheEntry) -> bool:
    tags = request.headers.get("if-none-match", "")
    return tags == "*" or f'"{entry.sha256}"' in tags
