"""Brings a database to the schema that this version needs.

To change the schema, edit `fusetune_store.tables` and run `python -m fusetune_migrations "What changes"`.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store.database import Database

if TYPE_CHECKING:
    from alembic.config import Config

_HERE = Path(__file__).parent
_TABLE = "alembic_version"

# Revisions are numbered, so that a start-up can tell that it has nothing to do without importing Alembic.
HEAD = max(path.name[:4] for path in (_HERE / "versions").glob("[0-9]*.py"))


def open_database(url: str, *, queues: bool = False) -> Database:
    """A database that is ready for use, with the job `queues` if they are wanted.

    An embedded or empty database is migrated here. One that a fleet shares waits for `fusetune migrate`.
    """
    database = Database(url)
    found = revision(database)
    if found != HEAD:
        if found and found < HEAD and not database.embedded:
            raise Rejection(
                ProblemCode.CONFLICT, "The database's schema is out of date. Run: fusetune migrate"
            )
        migrate(database, queues=queues or not database.embedded)
    elif queues and database.embedded:
        migrate(database)
    return database


def revision(database: Database) -> str | None:
    with database.connect() as connection:
        if not sa.inspect(connection).has_table(_TABLE):
            return None
        return connection.scalar(sa.select(sa.column("version_num", sa.String)).select_from(sa.table(_TABLE)))


def migrate(database: Database, *, queues: bool = True) -> None:
    """Safe to run from several processes at once."""
    with _file_lock(database):
        found = revision(database)
        if found and found > HEAD:
            raise Rejection(
                ProblemCode.CONFLICT, "A newer fusetune has migrated this database. Upgrade this one."
            )
        if database.embedded:
            with database.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # The queues go first, so that whoever sees the head revision finds them too.
        if queues:
            from fusetune_store.queue import migrate_queues

            migrate_queues(database)
        if found != HEAD:
            from alembic import command

            with database.write() as connection:
                command.upgrade(alembic_config(connection), "head")


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    return config


def _file_lock(database: Database) -> AbstractContextManager[object]:
    """SQLite does not wait its turn to change the journal mode."""
    from filelock import FileLock

    return FileLock(f"{database.url.database}.lock") if database.embedded else nullcontext()
