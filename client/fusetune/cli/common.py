"""What commands open: the database, and modules."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from fusetune_store.database import Database


def database(*, queues: bool = False) -> "closing[Database]":
    """The database that the environment names."""
    from fusetune_migrations import open_database
    from fusetune_schemas.settings import Settings

    return closing(open_database(Settings().url, queues=queues))


@contextmanager
def transaction() -> Iterator["Connection"]:
    with database() as opened, opened.write() as connection:
        yield connection


def read_module(path: Path) -> bytes:
    """The module in a file, unzipped and within the size limit."""
    import io

    from fusetune_schemas.settings import Settings
    from fusetune_store import uploads

    return uploads.inspect(io.BytesIO(path.read_bytes()), Settings().max_module_bytes).open().read()
