import zipfile
from contextlib import closing

import pytest

from fusetune_migrations import open_database
from fusetune_schemas.options import InputRange
from fusetune_schemas.problems import Rejection
from fusetune_store import bundles, cache, catalog, retention, tables
from tests.fleet.fakes import TARGET
from tests.store.helpers import column, hit, store


@pytest.fixture
def far(tmp_path):
    """The other site."""
    with closing(open_database(f"sqlite:///{tmp_path}/far.db")) as database:
        yield database


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "cache.zip"


def revoke(database, config_id):
    with database.write() as connection:
        catalog.revoke(connection, config_id)


def test_hits_ranges_pins_and_bytes_survive_the_journey(database, far, bundle):
    ranged = cache.Shelf(TARGET.id, (InputRange(parameter=0, low=0.1, high=1),))
    plain, bounded = store(database, "a", pinned=True), store(database, "b", shelf=ranged)
    revoked, _ = store(database, "c"), store(database, "d", outcome="degraded")
    revoke(database, revoked)
    assert bundles.export(database, bundle) == 3
    assert [bundles.import_(far, bundle) for _ in range(2)] == [3, 0]
    assert [hit(far, name) for name in "abcd"] == [plain, None, None, None]
    assert hit(far, "b", ranged) == bounded
    with far.connect() as connection:
        entry = catalog.get_entry(connection, plain)
        assert (entry.pinned, catalog.get_archive(connection, entry)) == (True, b"a".ljust(100))


def test_an_import_overrides_neither_a_sites_answers_nor_its_revocations(database, far, bundle):
    own, _, theirs = store(database, "a"), store(far, "a"), store(far, "b")
    bundles.export(far, bundle)
    bundles.import_(database, bundle)
    revoke(database, theirs)
    bundles.import_(database, bundle)
    assert (hit(database, "a"), hit(database, "b")) == (own, None)


def test_a_revocation_outlasts_retention_and_an_old_bundle(database, bundle):
    config_id = store(database, "a", idle_days=9)
    bundles.export(database, bundle)
    revoke(database, config_id)
    retention.prune_cache(database, days=1, max_bytes=0)
    assert (bundles.import_(database, bundle), hit(database, "a")) == (0, None)


@pytest.mark.parametrize("order", [list, reversed])
def test_a_revocation_travels_and_its_replacement_answers(database, far, tmp_path, order):
    paths = [tmp_path / "old.zip", tmp_path / "new.zip"]
    wrong = store(database, "a")
    bundles.export(database, paths[0])
    revoke(database, wrong)
    right = store(database, "a")
    bundles.export(database, paths[1])
    for path in order(paths):
        bundles.import_(far, path)
    assert hit(far, "a") == right
    assert column(far, tables.archive_chunks.c.owner) == {right}


def test_a_damaged_bundle_adds_nothing(database, far, bundle, tmp_path):
    store(far, "a"), store(far, "b")
    bundles.export(far, bundle)
    with zipfile.ZipFile(bundle) as good, zipfile.ZipFile(altered := tmp_path / "altered.zip", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, b"other code" if name == "1.tuned" else good.read(name))
    content = bundle.read_bytes()
    (garbled := tmp_path / "garbled.zip").write_bytes(
        content[:36] + b"\xff" + content[37:]
    )  # In deflated data.
    bundle.write_bytes(content[:-30])
    for path in (altered, garbled, bundle):
        with pytest.raises(Rejection, match="damaged"):
            bundles.import_(database, path)
    assert not column(database, tables.configs.c.id)
