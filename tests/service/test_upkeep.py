import asyncio

import pytest

from fusetune_schemas.settings import Settings
from fusetune_service import upkeep
from fusetune_service.context import Context
from tests.service.site import assert_problem
from tests.store.fixtures import postgresql_only, sqlite_only


@sqlite_only
@pytest.mark.parametrize(
    ("ticks", "judged"),
    [([0, 10, 14], []), ([0, 10, 16, 18], [16, 18]), ([0, 10, 16, 60, 70, 76], [16, 76])],
    ids=["just started", "settled", "after an outage"],
)
def test_workers_are_judged_only_after_they_could_have_been_heard(database, monkeypatch, ticks, judged):
    watch, sweeps = upkeep.Watch(Context(Settings(lease_seconds=30), database, loopback=True)), []
    for now in ticks:
        monkeypatch.setattr(upkeep, "monotonic", lambda now=now: now)
        monkeypatch.setattr(upkeep, "recover_spent", lambda _, now=now: sweeps.append(now))
        asyncio.run(watch.sweep())
    assert sweeps == judged


@postgresql_only
def test_with_the_database_down_it_says_so_and_then_recovers(site, postgresql):
    site.tune()
    postgresql.crash()
    try:
        for response in (site.http.get("/healthz"), site.submit()):
            assert_problem(response, 503, "unavailable")
            assert response.headers["retry-after"] == "1"
    finally:
        postgresql.start()
    assert site.submit().status_code == 200
