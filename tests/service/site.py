"""The API in this process, with a worker that moves only when told to."""

from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa
from starlette.testclient import TestClient

from fusetune_schemas.api import Scope
from fusetune_schemas.settings import Settings
from fusetune_service.app import create_app
from fusetune_store import fleet, tokens
from fusetune_store.database import Database
from fusetune_store.queue import Delivery
from fusetune_store.tables import runs
from fusetune_worker.jobs.worker import Worker
from tests.fleet.fakes import TARGET, FakeTuner, module


@dataclass
class Site:
    http: TestClient
    database: Database
    tuner: FakeTuner
    worker: Worker

    def submit(self, body=None, headers=None, **query):
        return self.http.post(
            "/v1/jobs", content=module() if body is None else body, params=query, headers=headers
        )

    def deliveries(self):
        with self.database.connect() as connection:
            queued = sa.select(runs.c.id, runs.c.delivery).filter_by(status="queued")
            return [Delivery(*row) for row in connection.execute(queued)]

    def work(self):
        for delivery in self.deliveries():
            self.worker.handle(delivery)

    def tune(self, body=None, **query):
        """The finished job."""
        job = self.submit(body, **query).raise_for_status().json()
        self.work()
        return self.get(f"/v1/jobs/{job['id']}")

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def add_target(self, target, worker_id=None):
        with self.database.write() as connection:
            fleet.register_target(connection, target)
            if worker_id:
                fleet.beat(connection, worker_id, target.id, lease=600)

    def add_token(self, name, scope):
        """The headers that carry it."""
        with self.database.write() as connection:
            secret = tokens.create(connection, name, Scope(scope))
        self.http.portal.call(lambda: self.http.app.state.context.directory(fresh=True))
        return {"Authorization": f"Bearer {secret}"}


@contextmanager
def open_site(database, *, loopback=True, targets=(TARGET,), **settings):
    settings, tuner = Settings(**settings), FakeTuner()
    worker = Worker(settings, database, TARGET, tuner)
    with TestClient(create_app(settings, database, loopback=loopback), "http://127.0.0.1:8000") as http:
        site = Site(http, database, tuner, worker)
        for target in targets:
            site.add_target(target, worker.id if target is TARGET else None)
        yield site


def assert_problem(response, status, code, *words):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert all(word in problem["detail"] for word in words), problem["detail"]
