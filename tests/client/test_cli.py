import gzip
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fusetune import Client
from tests.fleet.fakes import TARGET


def test_tune_writes_the_file_and_says_what_came_of_it(tune):
    printed = tune("m.hlo")
    assert "[bold]?[2J: 2.00× faster than stock XLA, 2 ms → 1 ms" in printed
    assert "first loop 1 1 ms 500 µs 2.00×" in " ".join(printed.split())
    Path("m.hlo.gz").write_bytes(gzip.compress(Path("m.hlo").read_bytes()))
    assert "from the cache" in tune("m.hlo.gz", "-o", "new/again.tuned")
    assert Path("new/again.tuned").read_bytes() == Path("m.tuned").read_bytes()


def test_options_reach_the_job(tune):
    def config(*options):
        return json.loads(tune("m.hlo", "--json", *options))

    first = config("--budget=9", "--target=cpu")
    assert first["budget"] == 9
    assert len({first["id"], config()["id"], config("--force")["id"], config("--range=0:-1:1")["id"]}) == 3


def test_failures_have_a_cause_and_an_exit_code_and_write_nothing(tune):
    Path("bad.hlo").write_text("garbage")
    Path("empty.hlo").touch()
    assert "Not a module: garbage [invalid_module]" in tune("bad.hlo", status=1)
    assert "empty" in tune("empty.hlo", status=1)
    assert TARGET.id in tune("m.hlo", "--target=cuda", status=1)
    assert "does not exist" in tune("absent.hlo", status=2)
    assert "overwrite" in tune("m.hlo", "-o", "m.hlo", status=2)
    assert "budget" in tune("m.hlo", "--budget=0", status=2)
    assert "PARAMETER:LOW:HIGH" in tune("m.hlo", "--range=0:1", status=2)
    assert not list(Path().glob("*.tuned"))


def test_sample_inputs_become_ranges(fusetune, site):
    np.savez("in.npz", np.array([np.nan, -np.inf, 0.5, 2]), np.arange(7), np.array([True]), np.zeros(0))
    fusetune("tune", "m.hlo", "--server", site.url, "--inputs=in.npz", "--range=1:0:9")
    with Client(site.url) as client:
        ranges = client.jobs().items[0].options.ranges
    assert [(each.parameter, each.low, each.high) for each in ranges] == [(0, 0.5, 2), (1, 0, 9), (2, 1, 1)]


def test_sample_inputs_that_do_not_say_their_range_are_refused(fusetune):
    np.savez("named.npz", weights=np.ones(1))
    np.savez("narrow.npz", np.ones(1, ml_dtypes.bfloat16))
    for name, cause in {"named.npz": "arr_N", "narrow.npz": "bfloat16", "m.hlo": "not an .npz"}.items():
        assert cause in fusetune("tune", "m.hlo", "--inputs", name, status=2)


def test_the_version_is_the_distributions(fusetune):
    assert fusetune("--version") == f"fusetune {version('fusetune')}\n"


def test_a_bad_setting_is_named(fusetune, monkeypatch):
    monkeypatch.setenv("FUSETUNE_MAX_QUEUE", "many")
    assert "FUSETUNE_MAX_QUEUE" in fusetune("tune", "m.hlo", status=2)


@pytest.mark.parametrize("url", ["mysql://db/fusetune", "sqlite://", "sqlite:///:memory:", "fusetune.db"])
def test_a_database_that_cannot_serve_is_refused(fusetune, monkeypatch, url):
    monkeypatch.setenv("FUSETUNE_DATABASE_URL", url)
    assert "FUSETUNE_DATABASE_URL" in fusetune("cache", "list", status=2)


def test_a_mistyped_cache_option_is_named(fusetune):
    fusetune("tune", "m.hlo")
    assert "--size" in fusetune("cache", "prune", "--size=lots", status=2)
    assert TARGET.id in fusetune("cache", "export", "all.zip", "--target=gpu", status=1)
    assert not Path("all.zip").exists()
    assert fusetune("cache", "export", "all.zip", "--target=cpu") == "Configs exported: 1\n"


def test_tokens_are_made_listed_and_revoked(fusetune):
    secret = fusetune("token", "create", "ci", "--scope=read").strip()
    assert "exists" in fusetune("token", "create", "ci", status=1)
    listing = fusetune("token", "list")
    assert listing.splitlines()[1].split()[:2] == ["ci", "read"]
    assert secret not in listing
    fusetune("token", "revoke", "ci")
    assert fusetune("token", "create", "ci").strip() != secret
    assert "no token" in fusetune("token", "revoke", "nobody", status=1)


def test_the_cache_is_carried_pinned_pruned_and_revoked(fusetune, monkeypatch, tmp_path):
    config_id = json.loads(fusetune("tune", "m.hlo", "--json"))["id"]
    fusetune("cache", "pin", config_id)
    assert fusetune("cache", "export", "all.zip") == "Configs exported: 1\n"
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path / "far?away#%20"))
    assert fusetune("cache", "import", "all.zip") == "Configs imported: 1\n"
    assert (tmp_path / "far?away#%20" / "fusetune.db").exists()
    assert f"{config_id}, from the cache" in fusetune("tune", "m.hlo")
    assert fusetune("cache", "prune", "--size=0") == "Configs dropped: 0\n"
    assert config_id in fusetune("cache", "list")
    fusetune("cache", "pin", config_id, "--off")
    assert fusetune("cache", "prune", "--days=0") == "Configs dropped: 1\n"
    fusetune("cache", "import", "all.zip")
    fusetune("cache", "revoke", config_id)
    assert config_id not in fusetune("cache", "list")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_the_light_paths_import_nothing_heavy(fusetune, site):
    heavy = {"jax", "jaxlib", "numpy", "sqlalchemy", "fastapi", "dbos"}
    assert not imported_by("-m", "fusetune", "--help") & (heavy | {"pydantic", "httpx"})
    assert imported_by("-m", "fusetune", "tune", "m.hlo", "--server", site.url) & (heavy | {"httpx"}) == {
        "httpx"
    }
    assert "jax" not in imported_by("-c", "import fusetune.cli.crew, fusetune_service.server")
