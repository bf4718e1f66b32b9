"""The service's chores. Every replica does them all, and none needs to know of the others."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

import structlog
from fastapi.concurrency import run_in_threadpool

from fusetune_service.context import Context
from fusetune_service.waiting import TICK_SECONDS, WaitingRoom
from fusetune_store import fleet, retention, runs
from fusetune_store.database import UNREACHABLE

log = structlog.get_logger()


@asynccontextmanager
async def upkeep(context: Context, waiting: WaitingRoom) -> AsyncIterator[None]:
    with suppress(*UNREACHABLE):
        await context.warm_up()
    chores = [
        _every(TICK_SECONDS, waiting.tick),
        _every(2, context.flush_hits),
        _every(context.settings.lease_seconds / 15, Watch(context).sweep),
        _every(600, lambda: run_in_threadpool(_prune, context)),
    ]
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        with suppress(*UNREACHABLE):
            await context.flush_hits()


class Watch:
    """Hands the work of silent workers to others."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._last_seen = self._since = -math.inf

    async def sweep(self) -> None:
        # Workers also fall silent when the database does. So judge them only after it has been taking
        # writes, without a break, for long enough that the living have been heard from.
        grace = self._context.settings.lease_seconds / 2
        await self._context.write(lambda _: None)
        now = monotonic()
        if now - self._last_seen > grace:
            self._since = now
        self._last_seen = now
        if now - self._since >= grace:
            await run_in_threadpool(recover_spent, self._context)


def recover_spent(context: Context) -> None:
    def live_workers() -> set[str]:
        with context.database.connect() as connection:
            return {worker.id for worker in fleet.list_workers(connection) if worker.alive}

    if spent := context.queue.spent(live_workers):
        with context.database.write() as connection:
            for delivery in spent:
                if runs.recover(connection, context.queue, delivery, context.settings.max_attempts):
                    log.warning(
                        "worker lost", run=delivery.run_id, jobs=runs.job_ids(connection, delivery.run_id)
                    )
        context.queue.forget(spent)


def _prune(context: Context) -> None:
    settings = context.settings
    retention.prune_history(context.database, settings.keep_jobs_days)
    if dropped := retention.prune_cache(
        context.database, settings.keep_configs_days, settings.max_cache_bytes
    ):
        log.info("configs expired", count=dropped)


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        pause = seconds
        try:
            await chore()
        except UNREACHABLE as error:
            log.warning("database unavailable", error=str(error))
            pause = max(seconds, 0.5)
        except Exception:
            log.exception("chore failed")
        await asyncio.sleep(pause)
