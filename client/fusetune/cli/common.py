"""What several commands need."""

from collections.abc import Iterable, Iterator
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


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A script is reading: keep each row on its line.
    console.print(table)


def printable(text: str) -> str:
    """Names come from modules, and must not drive the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
