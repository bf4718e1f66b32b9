import pytest

from fusetune_store import cache, retention, tables
from tests.fleet.fakes import module
from tests.service.site import open_site
from tests.store.helpers import column, hit, store


@pytest.fixture
def ids(database):
    ages = {"new": 1, "middle": 10, "old": 20, "pinned": 30}
    return {
        name: store(database, name, idle_days=days, pinned=name == "pinned") for name, days in ages.items()
    }


@pytest.mark.parametrize(
    ("days", "max_bytes", "kept"),
    [
        (None, None, "new middle old pinned"),
        (15, None, "new middle pinned"),
        (None, 299, "new pinned"),
        (15, 0, "pinned"),
    ],
)
def test_the_least_recently_used_go_and_leave_nothing_behind(database, ids, days, max_bytes, kept):
    kept = set(kept.split())
    assert retention.prune_cache(database, days, max_bytes) == len(ids) - len(kept)
    assert {name for name in ids if hit(database, name)} == kept
    assert column(database, tables.fingerprints.c.module_sha256) == kept
    assert column(database, tables.archive_chunks.c.owner) == {ids[name] for name in kept}


def test_use_renews_a_config(database, ids):
    with database.write() as connection:
        cache.record_hits(connection, {ids["old"]: 1})
    retention.prune_cache(database, 5, None)
    assert column(database, tables.configs.c.name) == {"new", "old", "pinned"}


def test_finished_jobs_are_forgotten_but_not_waiting_ones_nor_their_configs(database):
    with open_site(database) as site:
        done, waiting = site.tune(), site.submit(module("waiting")).json()
        retention.prune_history(database, days=1)
        assert column(database, tables.jobs.c.id) == {done["id"], waiting["id"]}
        retention.prune_history(database, days=-1)
        assert column(database, tables.jobs.c.id) == {waiting["id"]}
        assert site.submit().json()["config_id"] == done["config_id"]
