"""What the job loop and the tuner know of each other."""

from dataclasses import dataclass
from typing import Protocol

from fusetune_schemas.config import FusionSearch, TunedConfig
from fusetune_schemas.target import Target


@dataclass(frozen=True)
class Device:
    target: Target
    ordinal: int = 0


@dataclass(frozen=True)
class Tuned:
    config: TunedConfig
    archive: bytes
    """The `.tuned` file."""


@dataclass(frozen=True)
class Known:
    """The module's fingerprint already has a config."""

    config_id: str


class Cancelled(Exception):
    """The job was stopped from outside, and its sandbox is gone."""


class Job(Protocol):
    """A running job, as the tuner sees it. Lookups are already confined to its target, epoch and options."""

    def find_config(self, fingerprint: str) -> str | None: ...

    def find_fusion(self, fingerprint: str) -> FusionSearch | None: ...

    def save_fusion(self, search: FusionSearch) -> None: ...

    def report(self, progress: float, stage: str) -> None: ...

    def should_stop(self) -> bool:
        """Asked several times a second."""
