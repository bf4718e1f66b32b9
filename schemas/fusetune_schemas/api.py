"""The bodies that the HTTP API returns."""

from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

from fusetune_schemas.base import Schema
from fusetune_schemas.config import Outcome
from fusetune_schemas.errors import ErrorCode
from fusetune_schemas.options import InputRange, TuneOptions
from fusetune_schemas.target import Target

Item = TypeVar("Item")


class Page(Schema, Generic[Item]):
    items: tuple[Item, ...]
    total: int
    """How many items match, over all pages."""
    next_offset: int | None


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class JobError(Schema):
    code: ErrorCode
    message: str


class Job(Schema):
    """One submission."""

    id: str
    status: Status
    progress: float
    """From 0 to 1."""
    stage: str = ""
    cached: bool
    """Whether a stored config answered it, with no tuning."""
    config_id: str | None
    error: JobError | None = None
    warning: str | None = None
    """Why the job is not moving."""
    name: str
    target_id: str
    options: TuneOptions
    priority: int = 0
    submitter: str | None = None
    """The name of the token that it came with."""
    run_id: str | None = None
    """The tuning run, which identical submissions share."""
    attempts: int = 0
    worker_id: str | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class CacheEntry(Schema):
    """A config's headline figures and its standing in the cache."""

    id: str
    name: str
    fingerprint: str
    target_id: str
    epoch: int
    ranges: tuple[InputRange, ...]
    outcome: Outcome
    speedup: float
    stock_seconds: float
    tuned_seconds: float
    fusion_count: int
    sha256: str
    """The hash of the `.tuned` file."""
    size_bytes: int
    """0 once it is revoked."""
    served: bool
    """Whether it answers submissions: it is not degraded, replaced, revoked or of an old epoch."""
    pinned: bool
    hits: int
    created_at: datetime
    used_at: datetime
    revoked_at: datetime | None


class TargetStatus(Target):
    workers: int
    """Live workers."""
    queued: int
    running: int


class Worker(Schema):
    id: str
    target_id: str
    host: str
    pid: int
    alive: bool
    run_id: str | None
    started_at: datetime
    seen_at: datetime


class Bucket(Schema):
    """How many configs have a speed-up in [low, high)."""

    low: float
    high: float | None
    count: int


class Stats(Schema):
    configs: int
    """Those not revoked."""
    cache_bytes: int
    outcomes: dict[Outcome, int]
    median_speedup: float | None
    best_speedup: float | None
    speedups: tuple[Bucket, ...]
    hits: int
    misses: int
    hit_rate: float | None
    runs: dict[Status, int]
    workers: int
    """Live workers."""


class Scope(StrEnum):
    """What a token may do. Each scope includes those before it."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"

    def includes(self, other: "Scope") -> bool:
        scopes = list(Scope)
        return scopes.index(self) >= scopes.index(other)


class Caller(Schema):
    """Whom the service takes a request to be from."""

    name: str | None
    """The token's name, or None where tokens are off."""
    scope: Scope


class Health(Schema):
    status: str = "ok"
