"""Real processes, really killed."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusetune import Client
from tests.fleet.cluster import Cluster, eventually
from tests.fleet.fakes import module
from tests.store.fixtures import postgresql_only, sqlite_only
from tests.store.postgresql import free_port


@pytest.fixture
def cluster(tmp_path, database_url):
    with Cluster(tmp_path, database_url, lease_seconds=2, max_attempts=2) as cluster:
        cluster.worker = cluster.start_worker()
        cluster.service = cluster.start_service()
        cluster.await_workers(cluster.worker)
        yield cluster


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def start_and_hold(cluster, gate):
    """A job that has cached its first fusion, and waits at the gate."""
    job = cluster.client.submit(module("held", gate=gate, fusions=["early", "late"]))
    return cluster.await_job(job, lambda job: job.stage == "searched early")


def test_a_killed_workers_job_resumes_elsewhere_from_the_fusion_cache(cluster, gate):
    job = start_and_hold(cluster, gate)
    cluster.worker.kill()
    gate.touch()
    cluster.start_worker()
    job = cluster.await_job(job)
    assert (job.status, job.attempts) == ("succeeded", 2)
    assert [fusion.cached for fusion in cluster.client.config(job.config_id).fusions] == [True, False]
    assert [event["jobs"] for event in cluster.events("worker lost")] == [[job.id]]


def test_a_frozen_worker_loses_its_job_and_on_waking_adds_nothing_and_works_on(cluster, gate, database):
    job = start_and_hold(cluster, gate)
    with database.write():  # Frozen in mid-write, it would hold up all of SQLite.
        cluster.worker.suspend()
    gate.touch()
    other = cluster.start_worker()
    job = cluster.await_job(job)
    assert cluster.process_of(job).pid == other.pid
    other.terminate()
    other.wait()
    cluster.worker.resume()
    later = cluster.await_job(cluster.client.submit(module("later")))
    assert {entry.id for entry in cluster.client.configs().items} == {job.config_id, later.config_id}


@sqlite_only
def test_a_job_that_kills_its_workers_fails_and_the_next_one_runs(cluster):
    cluster.await_workers(cluster.start_worker(), cluster.start_worker())
    job = cluster.await_job(cluster.client.submit(module("poison", fault="death")))
    assert (job.status, job.error.code, job.attempts) == ("failed", "worker_lost", 2)
    assert cluster.client.tune(module()).config.outcome == "tuned"


def test_sigterm_hands_the_job_back_without_counting_a_loss(cluster, gate):
    job = start_and_hold(cluster, gate)
    cluster.worker.send_signal(signal.SIGTERM)
    assert cluster.worker.wait() == 0
    job = cluster.client.job(job.id)
    assert job.status == "queued"
    assert "No live worker" in job.warning
    gate.touch()
    cluster.start_worker()
    assert cluster.await_job(job).status == "succeeded"
    assert not cluster.events("worker lost")


def test_cancelling_frees_the_worker_which_then_goes_by_priority(cluster, gate):
    held = start_and_hold(cluster, gate)
    priorities = {"low": -1, "plain": 0, "high": 5, "raised": -9}
    jobs = {name: cluster.client.submit(module(name), priority=level) for name, level in priorities.items()}
    cluster.client.submit(module("raised"), priority=9)
    assert cluster.client.cancel(held.id).status == "cancelled"
    started = {name: cluster.await_job(job).started_at for name, job in jobs.items()}
    assert sorted(started, key=started.get) == ["raised", "high", "plain", "low"]
    assert [event["jobs"] for event in cluster.events("run stopped")] == [[held.id]]


def test_a_hundred_identical_submissions_to_two_replicas_tune_once(cluster):
    second = cluster.start_worker()
    cluster.start_service(port=(port := free_port()))
    cluster.await_workers(second)
    with Client(f"http://127.0.0.1:{port}") as replica, ThreadPoolExecutor(100) as pool:
        clients = [cluster.client, replica] * 50
        jobs = list(pool.map(lambda client: client.submit(module(seconds=0.2), wait=60), clients))
    assert {job.status for job in jobs} == {"succeeded"}
    assert len({job.config_id for job in jobs}) == 1
    assert len(cluster.events("run started")) == 1


@postgresql_only
def test_a_job_outlives_a_crash_of_the_database_and_of_the_service(cluster, gate, postgresql):
    job = start_and_hold(cluster, gate)
    postgresql.crash()
    try:
        gate.touch()
        eventually(lambda: cluster.events("waiting for the database"))
        cluster.service.kill()
    finally:
        postgresql.start()
    cluster.start_service()
    job = cluster.await_job(job)
    assert (job.status, job.attempts) == ("succeeded", 1)
    assert cluster.client.tune(module("afterwards")).config.outcome == "tuned"
