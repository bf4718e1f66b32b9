"""What an operator may set, through `FUSETUNE_*` environment variables."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fusetune_schemas.constants import default_home


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FUSETUNE_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=default_home)
    """Holds the embedded database."""
    database_url: str | None = Field(default=None, repr=False)
    """A SQLAlchemy URL, in place of the embedded database."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    """The names under which a proxy offers a service that listens on loopback."""

    max_module_bytes: ByteSize = ByteSize(256 * 2**20)
    max_budget: PositiveFloat = 3600
    max_queue: PositiveInt = 1000
    """Runs waiting for one target."""
    max_attempts: PositiveInt = 3
    """Workers that one run may lose before it fails."""
    lease_seconds: PositiveFloat = 30
    """How long a worker may be silent before its work goes to another."""

    keep_jobs_days: PositiveFloat = 30
    keep_configs_days: PositiveFloat | None = None
    """Counted from a config's last use."""
    max_cache_bytes: ByteSize | None = None

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.lower().replace(",", " ").split() if isinstance(value, str) else value

    @property
    def url(self) -> str:
        embedded = self.home.expanduser().absolute() / "fusetune.db"
        return self.database_url or f"sqlite:///{quote(str(embedded))}"
