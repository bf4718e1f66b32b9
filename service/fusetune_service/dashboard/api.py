"""The public API, asked within the process with the visitor's own headers.

So a page can show nothing that the API would not tell that visitor, and access is decided in one place.
"""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, TypeVar

import httpx
from fastapi import Depends, Request
from pydantic import TypeAdapter

from fusetune_schemas.api import Caller
from fusetune_schemas.problems import Problem, Rejection

Body = TypeVar("Body")

_FORWARDED = (b"authorization", b"host", b"origin")
_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class Api:
    client: httpx.AsyncClient

    async def text(self, *path: str, query: Mapping[str, str | int] | None = None) -> str:
        response = await self.client.get("/".join(path), params=query)
        if response.is_error:
            problem = Problem.model_validate_json(response.content)
            raise Rejection(problem.code, problem.detail)
        return response.text

    async def get(self, body: type[Body], *path: str, query: Mapping[str, str | int] | None = None) -> Body:
        adapter: TypeAdapter[Body] = _adapter(body)  # type: ignore[arg-type]
        return adapter.validate_json(await self.text(*path, query=query))


async def _connect(request: Request) -> AsyncIterator[Api]:
    headers = [header for header in request.headers.raw if header[0] in _FORWARDED]
    transport = httpx.ASGITransport(request.app)
    async with httpx.AsyncClient(transport=transport, base_url="http://api/v1", headers=headers) as client:
        api = Api(client)
        request.state.caller = await api.get(Caller, "caller")
        yield api


Visit = Annotated[Api, Depends(_connect)]
