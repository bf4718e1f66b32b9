"""The query strings that the HTTP API takes."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from fusetune_schemas.api import Status
from fusetune_schemas.base import Schema
from fusetune_schemas.config import Outcome
from fusetune_schemas.options import Budget

LABEL_LENGTH = 200
MAX_PRIORITY = 100
MAX_WAIT = 3600

# The pattern is for the reader. `parse_ranges` does the checking, with a better message.
RangeText = Annotated[str, Field(json_schema_extra={"pattern": "^[0-9]+:[-+.0-9eE]+:[-+.0-9eE]+$"})]
Label = Annotated[str, Field(max_length=LABEL_LENGTH)]


class Query(Schema):
    # A misspelt option would otherwise be dropped in silence.
    model_config = ConfigDict(extra="forbid")


class WaitQuery(Query):
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT)] = 0
    """Seconds to wait for the job to finish."""


class CancelQuery(Query):
    everyone: bool = False
    """Stop the run even if other jobs share it. This needs the admin scope."""


class SubmitQuery(WaitQuery):
    target: Label | None = None
    """A target's id, or a platform. It may be left out while one target is known."""
    budget: Budget | None = None
    """Seconds to spend on the search, 60 by default."""
    force: bool = False
    """Tune afresh, whatever is cached."""
    cached_only: bool = False
    """Answer 404 rather than tune. A config then answers whatever its budget was."""
    range: list[RangeText] = []  # noqa: RUF012
    """PARAMETER:LOW:HIGH bounds the elements of one input. Repeat it for others."""
    priority: Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    """Higher goes first."""
    name: Label = ""
    """A label for the job, such as the file's name."""


class PageQuery(Query):
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    order: Literal["asc", "desc"] = "desc"


class JobQuery(PageQuery):
    status: Status | None = None
    target: Label | None = None
    search: Label = ""
    """A part of the name."""


class ConfigQuery(PageQuery):
    target: Label | None = None
    fingerprint: Label | None = None
    outcome: Outcome | None = None
    pinned: bool | None = None
    revoked: bool = False
    """List the revoked configs instead."""
    search: Label = ""
    """A part of the name, or a whole id or fingerprint."""
    sort: Literal["created_at", "used_at", "speedup", "name", "hits"] = "created_at"
