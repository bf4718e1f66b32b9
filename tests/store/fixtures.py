"""Fixtures that run a test on both databases."""

import os
import shutil
from contextlib import closing

import pytest

from fusetune_migrations import open_database
from tests.store.postgresql import PostgreSQL, find_binaries

__all__ = [
    "backend",
    "clean_environment",
    "database",
    "database_url",
    "postgresql",
    "postgresql_template",
    "sqlite_template",
]

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])
postgresql_only = pytest.mark.parametrize("backend", ["postgresql"])


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own server or cache."""
    for name in [name for name in os.environ if name.startswith("FUSETUNE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def postgresql():
    if not find_binaries():
        pytest.skip("No PostgreSQL server is installed.")
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_template(postgresql):
    open_database(postgresql.create_database("migrated"), queues=True).close()
    return "migrated"


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "fusetune.db"
    open_database(f"sqlite:///{path}", queues=True).close()
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def database_url(backend, request, tmp_path):
    """A migrated database with nothing in it."""
    template = request.getfixturevalue(f"{backend}_template")
    if backend == "sqlite":
        return f"sqlite:///{shutil.copy(template, tmp_path)}"
    server = request.getfixturevalue("postgresql")
    url = server.create_database(template=template)
    request.addfinalizer(lambda: server.drop_database(url))
    return url


@pytest.fixture
def database(database_url):
    with closing(open_database(database_url)) as opened:
        yield opened
