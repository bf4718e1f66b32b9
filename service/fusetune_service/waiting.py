"""Requests that wait for a job to finish. However many there are, they cost one query a tick."""

import asyncio
from contextlib import suppress

from fusetune_schemas.api import Job
from fusetune_service.context import Context
from fusetune_store import jobs

TICK_SECONDS = 0.05


class WaitingRoom:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiters: dict[asyncio.Event, str] = {}
        self._closed = False

    async def wait(self, job: Job, seconds: float) -> Job:
        """The job as it stands when it finishes, or after `seconds`."""
        if job.status.finished or seconds == 0 or self._closed:
            return job
        finished = asyncio.Event()
        self._waiters[finished] = job.id
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(finished.wait(), seconds)
        finally:
            del self._waiters[finished]
        return await self._context.read(jobs.get, job.id)

    async def tick(self) -> None:
        if self._waiters:
            finished = set(await self._context.read(jobs.finished_among, set(self._waiters.values())))
            for event, job_id in self._waiters.items():
                if job_id in finished:
                    event.set()

    def close(self) -> None:
        """Answer everyone now, so that a shutdown need not wait for them."""
        self._closed = True
        for event in self._waiters:
            event.set()
