"""Schemathesis, against a real server that has something in it."""

import subprocess
import sys
from pathlib import Path

import httpx

from tests.fleet.cluster import Cluster, eventually
from tests.fleet.fakes import module

CONFIG = Path(__file__).with_name("schemathesis.toml")


def test_the_api_keeps_to_its_openapi_document(tmp_path, database_url):
    with Cluster(tmp_path, database_url) as cluster:
        worker = cluster.start_worker()
        cluster.start_service()
        cluster.await_workers(worker)
        cluster.client.tune(module())
        token = cluster.run("token", "create", "fuzzer", "--scope=admin").strip()
        eventually(lambda: httpx.get(f"{cluster.url}/v1/caller").status_code == 401)
        command = [sys.executable, "-m", "schemathesis.cli", f"--config-file={CONFIG}", "run"]
        command += [f"{cluster.url}/openapi.json", f"--header=Authorization: Bearer {token}"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
