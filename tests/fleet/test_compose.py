"""docker-compose.yml and the Dockerfiles, as far as they can be tried with no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fusetune import Client, TuneOptions
from tests.fleet.cluster import ROOT, Cluster, eventually
from tests.fleet.modules import softmax
from tests.store.postgresql import PostgreSQL, find_binaries

PASSWORD = "p@ss/w:rd#%20"


def find_compose():
    for program in (["docker-compose"], ["docker", "compose"]):
        if (
            shutil.which(program[0])
            and subprocess.run([*program, "version"], capture_output=True).returncode == 0
        ):
            return program
    pytest.skip("Docker Compose is not installed.")


def compose_config(**variables):
    """The file as Compose itself resolves it."""
    command = [*find_compose(), f"--env-file={os.devnull}", "--profile=gpu", "config", "--format=json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = compose_config(POSTGRES_PASSWORD=PASSWORD)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def instruction(service, name):
    """The argument of a Dockerfile's last instruction of this name."""
    text = (ROOT / service["build"]["dockerfile"]).read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)[-1]


def test_there_is_no_default_password():
    result = compose_config()
    assert result.returncode != 0
    assert "POSTGRES_PASSWORD" in result.stderr


def test_nothing_runs_as_root_and_only_the_api_is_published_on_loopback(services):
    assert all(int(instruction(service, "USER")) > 0 for service in services.values() if "build" in service)
    published = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", [])]
    assert published == [("api", "127.0.0.1")]


def test_the_gpu_worker_is_optional_reserves_a_gpu_and_installs_an_extra_that_exists(services):
    worker = services["gpu-worker"]
    (device,) = worker["deploy"]["resources"]["reservations"]["devices"]
    assert (worker["profiles"], device["capabilities"]) == (["gpu"], ["gpu"])
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert worker["build"]["args"]["EXTRAS"].strip("[]") in extras


@pytest.mark.skipif(not find_binaries(), reason="No PostgreSQL server is installed.")
def test_its_commands_and_environment_make_a_working_service(services, tmp_path):
    account = services["postgres"]["environment"]
    server = PostgreSQL(account["POSTGRES_USER"], account["POSTGRES_PASSWORD"])
    with server, Cluster(tmp_path) as cluster:
        server.create_database(account["POSTGRES_DB"])
        # What stands for the containers' own network and home.
        moves = {
            "postgres:5432": f"127.0.0.1:{server.port}",
            "0.0.0.0": "127.0.0.1",
            "8000": str(cluster.port),
        }
        moves["/home/fusetune"] = str(tmp_path)

        def here(text):
            return re.sub("|".join(map(re.escape, moves)), lambda match: moves[match[0]], text)

        def start(name, command=None):
            service = services[name]
            command = command or service.get("command") or json.loads(instruction(service, "CMD"))
            environment = {key: here(value) for key, value in service["environment"].items()}
            environment |= {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
            return cluster.start(list(map(here, command)), environment)

        def is_healthy(name):
            check = json.loads(instruction(services[name], "HEALTHCHECK").partition("CMD")[2])
            return start(name, check).wait() == 0

        assert start("migrate").wait() == 0, cluster.log()
        assert start("migrate", ["fusetune", "token", "create", "admin", "--scope", "admin"]).wait() == 0
        token = cluster.log().split()[-1]
        assert not is_healthy("api")
        assert not is_healthy("worker")
        start("api"), start("worker")
        eventually(lambda: is_healthy("api") and is_healthy("worker"))
        with Client(cluster.url, token) as client:
            assert client.tune(softmax(8), TuneOptions(budget=0.1)).config.name == "softmax"
