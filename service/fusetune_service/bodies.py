"""A request's body, taken in without holding it in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store import uploads
from fusetune_store.uploads import Upload

_IN_MEMORY = 2**18


@asynccontextmanager
async def receive_module(request: Request, limit: int) -> AsyncIterator[Upload]:
    headers = request.headers
    if headers.get("content-type", "").lower().startswith("multipart/"):
        raise Rejection(
            ProblemCode.UNSUPPORTED_MEDIA, "Send the module itself, not a form: curl --data-binary @FILE"
        )
    if headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
        raise Rejection(ProblemCode.UNSUPPORTED_MEDIA, "The only content encoding understood is gzip.")
    uploads.check_size(int(headers.get("content-length", 0)), limit)
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        async for data in request.stream():
            uploads.check_size(file.tell() + len(data), limit)
            file.write(data)
        if file.tell() <= _IN_MEMORY and not uploads.is_gzipped(file):
            yield uploads.inspect(file, limit)  # Quicker than a hand-over to a thread.
        else:
            yield await run_in_threadpool(uploads.inspect, file, limit)
