"""Files in the database."""

from collections.abc import Iterator
from itertools import count
from typing import IO

import sqlalchemy as sa

CHUNK_BYTES = 2**20


def write(connection: sa.Connection, table: sa.Table, owner: str, file: IO[bytes]) -> None:
    for position, data in enumerate(iter(lambda: file.read(CHUNK_BYTES), b"")):
        connection.execute(table.insert(), {"owner": owner, "position": position, "data": data})


def read_one(connection: sa.Connection, table: sa.Table, owner: str, position: int) -> bytes:
    """Empty past the end."""
    return connection.scalar(sa.select(table.c.data).filter_by(owner=owner, position=position)) or b""


def read(connection: sa.Connection, table: sa.Table, owner: str) -> Iterator[bytes]:
    positions = count()
    while data := read_one(connection, table, owner, next(positions)):
        yield data
