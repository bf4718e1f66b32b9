"""The examples, run as their readers run them. They assert results, never speed."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.fleet.cluster import ROOT, Cluster, eventually
from tests.fleet.fakes import module

EXAMPLES = ROOT / "examples"


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def run(cluster):
    def run(*command, status=0, **environment):
        environment = cluster.environment | environment
        done = subprocess.run(command, cwd=cluster.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


def test_the_demo(run):
    printed = run(sys.executable, EXAMPLES / "demo.py")
    assert re.search(r"speed-up \d+\.\d\d×", printed)
    assert "degraded" not in printed or "noisy" in printed


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(cluster, run):
    token = cluster.run("token", "create", "ci").strip()
    cluster.start_service()
    cluster.start_worker()
    headers = {"FUSETUNE_SERVER": cluster.url, "FUSETUNE_TOKEN": token}
    eventually(lambda: cluster.events("worker ready"))
    (cluster.folder / "good").write_bytes(module())
    (cluster.folder / "bad").write_text("garbage")
    assert "Wrote a b.tuned" in run("sh", EXAMPLES / "curl.sh", "good", "a b.tuned", **headers)
    assert (cluster.folder / "a b.tuned").read_bytes().startswith(b"PK")
    assert "Not a module" in run("sh", EXAMPLES / "curl.sh", "bad", "bad.tuned", status=1, **headers)
    assert "401" in run(
        "sh", EXAMPLES / "curl.sh", "good", "bad.tuned", status=1, FUSETUNE_SERVER=cluster.url
    )
    assert not (cluster.folder / "bad.tuned").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_the_makefile_builds_the_same_bytes_when_locked(cluster, run):
    shutil.copytree(EXAMPLES / "make", cluster.folder, dirs_exist_ok=True, ignore=lambda *_: ["build"])
    make, tuned = ["make", f"PYTHON={sys.executable}"], cluster.folder / "build" / "model.tuned"
    assert "agrees with JAX" in run(*make, "BUDGET=1")
    first = tuned.read_bytes()
    run(*make, "clean")
    assert "from the cache" in run(*make, "LOCKED=1", "build/model.tuned")
    assert tuned.read_bytes() == first


def test_flax_trains_to_the_same_loss(cluster, run):
    size = ["--steps=30", "--batch=512", "--width=32", "--depth=1", "--budget=2"]
    printed = run(sys.executable, EXAMPLES / "flax_training.py", *size)
    stock, tuned = ([float(loss) for loss in pair] for pair in re.findall(r"loss (\S+) → (\S+),", printed))
    assert tuned == pytest.approx(stock, abs=2e-4)
    assert stock[1] < 0.8 * stock[0]
    assert "jit_train_step" in cluster.run("cache", "list")
