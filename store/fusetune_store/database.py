"""Connections to SQLite or PostgreSQL, and the few places where the two differ."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

UNREACHABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError)
"""The errors that may pass if the caller waits."""

POOL_SIZE = 5

_WRITE_LOCK = int.from_bytes(b"fusetune")

_POSTGRESQL_OPTIONS = {
    "connect_timeout": 10,
    # A frozen process must not hold its locks for ever.
    "options": "-c idle_in_transaction_session_timeout=15s",
    # Nor may a vanished server hold its clients.
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = sa.make_url(url)
        backend = self.url.get_backend_name()
        self.embedded = backend == "sqlite"
        if backend in ("postgres", "postgresql"):
            self.url = self.url.set(drivername="postgresql+psycopg")
        elif self.embedded and self.url.database and self.url.database != ":memory:":
            Path(self.url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        else:
            raise sa.exc.ArgumentError("It must be postgresql://USER@HOST/NAME or sqlite:///FILE.")
        self._autocommit = self._engine(isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True)
        self.engine = self._engine(pool_pre_ping=True)

    def connect(self) -> sa.Connection:
        """A connection on which each statement commits by itself. Its reads wait for no writer."""
        return self._autocommit.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that runs alone among those opened here, by any process.

        SQLite has one writer anyway. Holding PostgreSQL to the same lets every query read, decide and
        write with no race, and costs nothing at the rate at which jobs change state.
        """
        with self.engine.begin() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            yield connection

    def close(self) -> None:
        self._autocommit.dispose()
        self.engine.dispose()

    def _engine(self, **options: Any) -> sa.Engine:
        defaults = {"timeout": 30} if self.embedded else _POSTGRESQL_OPTIONS
        arguments = {key: value for key, value in defaults.items() if key not in self.url.query}
        engine = sa.create_engine(
            self.url, connect_args=arguments, pool_size=POOL_SIZE, hide_parameters=True, **options
        )
        if self.embedded:
            sa.event.listen(engine, "connect", _configure_sqlite)
        return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {2**26}")


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, which is the only one that all hosts share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: object, **__: object) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: object, **__: object) -> str:
    return "date_part('epoch', statement_timestamp())"


def has_text(connection: sa.Connection, column: sa.Column[str], text: str) -> sa.ColumnElement[bool]:
    """Whether `column` holds `text`, in any case. SQLite's plain LIKE ignores case, and is quicker."""
    contains = column.contains if connection.dialect.name == "sqlite" else column.icontains
    return contains(text, autoescape=True)


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    row: Mapping[str, object],
    update: Mapping[str, object] | None = None,
) -> None:
    """Insert `row`, or where its primary key is taken, set `update` (by default, all of `row`)."""
    insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    connection.execute(
        insert.values(row).on_conflict_do_update(index_elements=list(table.primary_key), set_=update or row)
    )
