"""What the routes share: the database, and what is kept in memory to spare it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Concatenate, ParamSpec, TypeVar, cast

import sqlalchemy as sa
from fastapi import Depends, Request

from fusetune_schemas.api import TargetStatus
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.settings import Settings
from fusetune_store import cache, fleet
from fusetune_store.database import POOL_SIZE, Database
from fusetune_store.queue import Queue
from fusetune_store.tokens import Keyring

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Statement = Callable[Concatenate[sa.Connection, Arguments], Result]

DIRECTORY_SECONDS = 1.0
"""The longest that a revoked token goes on working."""


@dataclass(frozen=True)
class Directory:
    """The small tables that every request consults."""

    keyring: Keyring
    targets: list[TargetStatus]
    read_at: float

    @staticmethod
    def read(connection: sa.Connection) -> "Directory":
        now = time.monotonic()
        return Directory(Keyring(connection), fleet.list_targets(connection), now)


class Context:
    def __init__(self, settings: Settings, database: Database, *, loopback: bool) -> None:
        self.settings = settings
        self.database = database
        self.loopback = loopback
        self.queue = Queue(database)
        self.hits: Counter[str] = Counter()
        """By config id, since the last `flush_hits`. A hit itself writes nothing."""
        self._directory: Directory | None = None
        # More readers than pooled connections would open and close connections all the time.
        self._readers = ThreadPoolExecutor(POOL_SIZE - 1)
        # Writes go one at a time in any case, and no read should wait behind them.
        self._writer = ThreadPoolExecutor(1)

    async def read(
        self, query: Statement[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        def run() -> Result:
            with self.database.connect() as connection:
                return query(connection, *args, **kwargs)

        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._readers, run)
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
        # The database has restarted. Trying again here is cheaper than a ping before every read.
        return await loop.run_in_executor(self._readers, run)

    async def write(
        self, change: Statement[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        def run() -> Result:
            with self.database.write() as connection:
                return change(connection, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._writer, run)

    async def directory(self, *, fresh: bool = False) -> Directory:
        if fresh or not self._directory or time.monotonic() - self._directory.read_at > DIRECTORY_SECONDS:
            self._directory = await self.read(Directory.read)
        return self._directory

    async def warm_up(self) -> None:
        """Connect and compile the queries of a hit now, so that the first request is as quick as the rest."""
        await self.directory()
        await self.read(cache.find_by_bytes, cache.Shelf(""), TuneOptions(), "")

    async def flush_hits(self) -> None:
        hits, self.hits = self.hits, Counter()
        if hits:
            await self.write(cache.record_hits, hits)


async def _context(request: Request) -> Context:
    return cast(Context, request.app.state.context)


Shared = Annotated[Context, Depends(_context)]
