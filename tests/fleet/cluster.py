"""A service and its workers, as real processes on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from fusetune import Client
from tests.store.postgresql import free_port

ROOT = Path(__file__).parents[2]
FUSETUNE = [sys.executable, "-m", "fusetune"]


def eventually(condition, seconds=90):
    """The first true value of `condition()`. The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Cluster:
    def __init__(self, folder, database_url=None, **settings):
        self.folder = Path(folder)
        self.database_url = database_url
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = Client(self.url)
        settings |= {"home": self.folder / "home", "database_url": database_url or ""}
        self.environment = {name: value for name, value in os.environ.items() if "FUSETUNE_" not in name}
        self.environment |= {f"FUSETUNE_{name.upper()}": str(value) for name, value in settings.items()}
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    def start(self, command, environment=None):
        with (self.folder / "log").open("ab") as log:
            process = psutil.Popen(
                command, env=environment or self.environment, cwd=ROOT, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def run(self, *arguments):
        """What a `fusetune` command prints."""
        command = [*FUSETUNE, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def start_service(self, workers=0, port=None, wait=True):
        process = self.start([*FUSETUNE, "serve", f"--port={port or self.port}", f"--workers={workers}"])
        if wait:
            self.await_service(process, port)
        return process

    def await_service(self, process, port=None):
        def answers():
            assert process.poll() is None, self.log()
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port or self.port}/healthz").is_success

        eventually(answers)

    def start_worker(self):
        """One with the fake tuner."""
        return self.start([sys.executable, "-m", "tests.fleet.fakes"])

    def await_workers(self, *processes):
        pids = {process.pid for process in processes}
        eventually(lambda: pids <= {worker.pid for worker in self.client.workers() if worker.alive})

    def await_job(self, job, condition=lambda job: job.status.finished):
        return eventually(lambda: condition(latest := self.client.job(job.id)) and latest)

    def process_of(self, job):
        (pid,) = (worker.pid for worker in self.client.workers() if worker.id == job.worker_id)
        return psutil.Process(pid)

    def log(self):
        return (self.folder / "log").read_text()

    def events(self, name):
        lines = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [line for line in lines if line["event"].startswith(name)]
