import pytest

from tests.service.site import open_site
from tests.store.fixtures import *  # noqa: F403


@pytest.fixture
def site(database, monkeypatch):
    monkeypatch.setattr("fusetune_service.context.DIRECTORY_SECONDS", 0)
    with open_site(database) as opened:
        yield opened
