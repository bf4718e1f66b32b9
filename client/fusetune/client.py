"""The typed client of the HTTP API."""

import hashlib
import os
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self
from urllib.parse import quote

from fusetune.progress import OnProgress, ignore_progress
from fusetune.results import TuneResult
from fusetune.transport import Body, Transport, parse
from fusetune_schemas.api import CacheEntry, Job, Page, Stats, TargetStatus, Worker
from fusetune_schemas.config import TunedConfig
from fusetune_schemas.errors import Refusal
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.queries import (
    LABEL_LENGTH,
    CancelQuery,
    ConfigQuery,
    JobQuery,
    Query,
    SubmitQuery,
    WaitQuery,
)
from fusetune_schemas.ranges import format_range

DEFAULT_SERVER = "http://127.0.0.1:8000"
_POLL_SECONDS = 0.5
_PIECE_BYTES = 2**20


class Client:
    """A fusetune service.

    `url` and `token` default to FUSETUNE_SERVER and FUSETUNE_TOKEN. A request that fails in a way that may
    pass is retried for `patience` seconds. One that is turned down raises `Rejection`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 60) -> None:
        self.url = url or os.environ.get("FUSETUNE_SERVER") or DEFAULT_SERVER
        self._transport = Transport(self.url, token or os.environ.get("FUSETUNE_TOKEN"), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def tune(
        self,
        module: bytes,
        options: TuneOptions | None = None,
        *,
        target: str | None = None,
        priority: int = 0,
        name: str = "",
        cached_only: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> TuneResult:
        """Submit, wait and download. A bad module raises `Refusal`. Ctrl-C cancels the job."""
        job = self.submit(
            module, options, target=target, priority=priority, name=name, cached_only=cached_only
        )
        try:
            while not job.status.finished:
                on_progress(job.progress, job.warning or job.stage or job.status)
                job = self.job(job.id, wait=_POLL_SECONDS)
        except KeyboardInterrupt:
            with suppress(Rejection):
                self.cancel(job.id)
            raise
        if job.error:
            raise Refusal(job.error.code, job.error.message)
        if job.config_id is None:
            raise Rejection(ProblemCode.CONFLICT, f"Job {job.id} was cancelled.")
        return replace(self.fetch(job.config_id), cached=job.cached)

    def fetch(self, config_id: str) -> TuneResult:
        """A stored config with its `.tuned` file."""
        return TuneResult(self.config(config_id), self.download(config_id), cached=True)

    def submit(
        self,
        module: bytes,
        options: TuneOptions | None = None,
        *,
        target: str | None = None,
        priority: int = 0,
        name: str = "",
        cached_only: bool = False,
        wait: float = 0,
    ) -> Job:
        options = options or TuneOptions()
        query = SubmitQuery(
            **options.model_dump(include={"budget", "force"}, exclude_defaults=True),
            range=[format_range(bounds) for bounds in options.ranges],
            target=target,
            priority=priority,
            name=name[-LABEL_LENGTH:],
            cached_only=cached_only,
            wait=wait,
        )
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(len(module)),
            "Idempotency-Key": uuid.uuid4().hex,
        }
        return self._call(Job, "POST", "/v1/jobs", query, content=_pieces(module), headers=headers, wait=wait)

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        return self._call(Job, "GET", _path("jobs", job_id), WaitQuery(wait=wait), wait=wait)

    def jobs(self, query: JobQuery | None = None) -> Page[Job]:
        return self._call(Page[Job], "GET", "/v1/jobs", query)

    def cancel(self, job_id: str, *, everyone: bool = False) -> Job:
        return self._call(Job, "DELETE", _path("jobs", job_id), CancelQuery(everyone=everyone))

    def config(self, config_id: str) -> TunedConfig:
        return self._call(TunedConfig, "GET", _path("configs", config_id))

    def configs(self, query: ConfigQuery | None = None) -> Page[CacheEntry]:
        return self._call(Page[CacheEntry], "GET", "/v1/configs", query)

    def entry(self, config_id: str) -> CacheEntry:
        return self._call(CacheEntry, "GET", _path("configs", config_id, "entry"))

    def download(self, config_id: str, *, sha256: str | None = None) -> bytes:
        """The `.tuned` file, checked against `sha256`, or else the hash recorded when it was made."""
        expected = sha256 or self.entry(config_id).sha256
        archive = self._transport.request("GET", _path("configs", config_id, "module")).content
        if (found := hashlib.sha256(archive).hexdigest()) != expected:
            raise Rejection(
                ProblemCode.INVALID_BODY,
                f"The download of config {config_id} is damaged: its SHA-256 is {found}, not {expected}.",
            )
        return archive

    def revoke(self, config_id: str) -> CacheEntry:
        return self._call(CacheEntry, "DELETE", _path("configs", config_id))

    def pin(self, config_id: str, pinned: bool = True) -> CacheEntry:
        return self._call(CacheEntry, "PUT" if pinned else "DELETE", _path("configs", config_id, "pin"))

    def targets(self) -> list[TargetStatus]:
        return self._call(list[TargetStatus], "GET", "/v1/targets")

    def workers(self) -> list[Worker]:
        return self._call(list[Worker], "GET", "/v1/workers")

    def stats(self) -> Stats:
        return self._call(Stats, "GET", "/v1/stats")

    def _call(
        self, body: type[Body], method: str, path: str, query: Query | None = None, **options: Any
    ) -> Body:
        params = query and query.model_dump(mode="json", exclude_defaults=True)
        return parse(body, self._transport.request(method, path, params=params, **options))


def _pieces(body: bytes) -> list[memoryview]:
    """httpx copies the rest of a buffer after each partial send, which for a whole body is quadratic."""
    return [memoryview(body)[start : start + _PIECE_BYTES] for start in range(0, len(body), _PIECE_BYTES)]


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)
