"""Every table. Times are seconds since 1970, by the database's clock."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Double, ForeignKey, Index, Integer, LargeBinary, Table

from fusetune_store.database import Now


class Text(sa.TypeDecorator[str]):
    """Text that may come from a user: PostgreSQL takes no NUL, and neither database a lone surrogate."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace").decode()


def _column(name: str, *arguments: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *arguments, nullable=nullable, **options)


def _chunks(name: str, owner: Table) -> Table:
    """Large files are kept in pieces, so that no process has to hold a whole one."""
    return Table(
        name,
        metadata,
        _column("owner", Text, ForeignKey(owner.c.id, ondelete="CASCADE"), primary_key=True),
        _column("position", Integer, primary_key=True),
        _column("data", LargeBinary),
    )


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)

targets = Table(
    "targets",
    metadata,
    _column("id", Text, primary_key=True),
    _column("document", JSON),
)

workers = Table(
    "workers",
    metadata,
    _column("id", Text, primary_key=True),
    _column("target_id", Text, ForeignKey(targets.c.id)),
    _column("host", Text),
    _column("pid", Integer),
    _column("started_at", Double, default=Now()),
    _column("seen_at", Double),
    _column("expires_at", Double),
)

configs = Table(
    "configs",
    metadata,
    _column("id", Text, primary_key=True),
    _column("name", Text),
    _column("fingerprint", Text, index=True),
    _column("target_id", Text, ForeignKey(targets.c.id)),
    _column("epoch", Integer),
    _column("ranges", JSON),
    _column("outcome", Text),
    _column("speedup", Double),
    _column("stock_seconds", Double),
    _column("tuned_seconds", Double),
    _column("fusion_count", Integer),
    _column("sha256", Text),
    _column("size_bytes", BigInteger),
    _column("pinned", Boolean, default=False),
    _column("hits", BigInteger, default=0),
    _column("created_at", Double, default=Now()),
    _column("used_at", Double, default=Now()),
    _column("revoked_at", Double, nullable=True),
    *(Index(None, order, "id") for order in ("created_at", "used_at", "speedup", "name", "hits")),
)

documents = Table(
    "documents",
    metadata,
    _column("config_id", Text, ForeignKey(configs.c.id, ondelete="CASCADE"), primary_key=True),
    _column("json", Text),
)

archive_chunks = _chunks("archive_chunks", configs)

# The three levels of the cache. A `shelf` stands for a target, an epoch and input ranges.

fingerprints = Table(
    "fingerprints",
    metadata,
    _column("shelf", Text, primary_key=True),
    _column("module_sha256", Text, primary_key=True),
    _column("fingerprint", Text),
    Index(None, "shelf", "fingerprint"),
)

answers = Table(
    "answers",
    metadata,
    _column("shelf", Text, primary_key=True),
    _column("fingerprint", Text, primary_key=True),
    _column("config_id", Text, ForeignKey(configs.c.id, ondelete="CASCADE"), index=True),
    # The budget that cut the search short, if one did.
    _column("cut_at", Double, nullable=True),
)

fusions = Table(
    "fusions",
    metadata,
    _column("shelf", Text, primary_key=True),
    _column("fingerprint", Text, primary_key=True),
    _column("json", Text),
    _column("saved_at", Double),
)

runs = Table(
    "runs",
    metadata,
    _column("id", Text, primary_key=True),
    # What identical submissions have in common; cleared when the run ends.
    _column("sharing_key", Text, nullable=True, unique=True),
    _column("target_id", Text, ForeignKey(targets.c.id)),
    _column("epoch", Integer),
    _column("options", JSON),
    _column("priority", Integer),
    _column("status", Text),
    _column("progress", Double, default=0),
    _column("stage", Text, default=""),
    _column("delivery", Integer, default=0),
    _column("attempts", Integer, default=0),
    _column("losses", Integer, default=0),
    _column("worker_id", Text, nullable=True),
    _column("config_id", Text, nullable=True),
    _column("cached", Boolean, default=False),
    _column("error_code", Text, nullable=True),
    _column("error_message", Text, nullable=True),
    _column("started_at", Double, nullable=True),
    _column("finished_at", Double, nullable=True, index=True),
    Index(None, "status", "target_id"),
)

module_chunks = _chunks("module_chunks", runs)

jobs = Table(
    "jobs",
    metadata,
    _column("id", Text, primary_key=True),
    _column("run_id", Text, ForeignKey(runs.c.id, ondelete="CASCADE"), index=True),
    _column("name", Text),
    _column("submitter", Text, nullable=True),
    _column("created_at", Double, default=Now()),
    _column("cancelled_at", Double, nullable=True),
    Index(None, "created_at", "id"),
)

tokens = Table(
    "tokens",
    metadata,
    _column("name", Text, primary_key=True),
    _column("sha256", Text, unique=True),
    _column("scope", Text),
    _column("created_at", Double, default=Now()),
    _column("revoked_at", Double, nullable=True),
)

counters = Table(
    "counters",
    metadata,
    _column("name", Text, primary_key=True),
    _column("value", BigInteger),
)
