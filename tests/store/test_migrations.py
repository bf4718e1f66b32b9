from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import fusetune_migrations
from fusetune_migrations import HEAD, alembic_config, open_database, revision
from fusetune_schemas.problems import Rejection
from fusetune_store.queue import Queue
from fusetune_store.tables import metadata
from tests.store.fixtures import postgresql_only


def test_the_migrations_build_exactly_the_tables(database):
    with database.connect() as connection:
        ours = {"include_name": lambda name, kind, _: kind != "table" or name in metadata.tables}
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), metadata) == []
        assert ScriptDirectory.from_config(alembic_config(connection)).get_heads() == [HEAD]


def test_several_may_open_an_empty_database_at_once(backend, request, tmp_path):
    embedded = f"sqlite:///{tmp_path}/new folder/fusetune.db"
    url = embedded if backend == "sqlite" else request.getfixturevalue("postgresql").create_database()

    def use(_):
        with closing(open_database(url, queues=True)) as database:
            return revision(database), Queue(database).spent(set)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(use, range(3))) == [(HEAD, [])] * 3


def test_a_database_from_a_newer_version_is_refused(database, database_url):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Rejection, match="newer fusetune"):
        open_database(database_url)


@postgresql_only
def test_a_shared_database_is_not_upgraded_unasked(database_url, monkeypatch):
    monkeypatch.setattr(fusetune_migrations, "HEAD", "9999")
    with pytest.raises(Rejection, match="fusetune migrate"):
        open_database(database_url)
