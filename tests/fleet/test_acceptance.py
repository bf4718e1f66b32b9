"""The whole product: `fusetune serve` with its own worker and the real tuner."""

import json

import numpy as np
import pytest

import fusetune
from fusetune import Refusal, TuneOptions
from tests.fleet.cluster import Cluster, eventually, is_gone
from tests.fleet.modules import ENDLESS, softmax

ROWS = 300
BRIEF = TuneOptions(budget=1)


def assert_computes_softmax(path, scale):
    x = np.random.default_rng(0).normal(size=(ROWS, 256)).astype(np.float32)
    weights = np.exp(scale * x.astype(np.float64))
    (result,) = fusetune.load(path)(x)
    np.testing.assert_allclose(result, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)


def tune_until_cached(client, module):
    """On a busy machine the timing may be too noisy, and a degraded result is not cached."""
    for _ in range(5):
        if (result := client.tune(module, BRIEF)).config.outcome != "degraded":
            return result
        assert "nois" in result.config.reason
    pytest.skip("This machine is too busy to time anything.")


def test_a_module_is_tuned_once_and_remembered(tmp_path):
    with Cluster(tmp_path) as cluster:
        service, client = cluster.start_service(workers=1), cluster.client
        assert [target.workers for target in client.targets()] == [1]
        with pytest.raises(Refusal) as raised:
            client.tune(softmax(ROWS).replace(b"divide", b"share"))
        assert raised.value.code == "invalid_module"

        first = tune_until_cached(client, softmax(ROWS))
        first.save(tmp_path / "first.tuned")
        assert_computes_softmax(tmp_path / "first.tuned", scale=2)

        renamed = client.tune(softmax(ROWS, name="renamed"), BRIEF)
        assert (renamed.cached, renamed.config.id) == (True, first.config.id)

        changed = client.tune(softmax(ROWS, scale=3), BRIEF)
        changed.save(tmp_path / "changed.tuned")
        assert changed.config.fingerprint != first.config.fingerprint
        assert_computes_softmax(tmp_path / "changed.tuned", scale=3)

        family = service.children(recursive=True)
        service.terminate()
        assert service.wait() == 0
        eventually(lambda: all(map(is_gone, family)))
        cluster.start_service(workers=0)
        assert client.submit(softmax(ROWS), BRIEF).config_id == first.config.id

        (path := tmp_path / "softmax.hlo").write_bytes(softmax(ROWS))
        printed = cluster.run("tune", path, "--budget=1", "--json", "-o", tmp_path / "local.tuned")
        assert json.loads(printed)["id"] == first.config.id
        assert (tmp_path / "local.tuned").read_bytes() == first.archive


def test_a_dead_worker_is_replaced_and_nothing_outlives_a_killed_server(tmp_path):
    with Cluster(tmp_path, lease_seconds=2) as cluster:
        service = cluster.start_service(workers=1)
        job = cluster.client.submit(ENDLESS)

        def worker_and_sandbox(attempt):
            running = cluster.await_job(job, lambda job: (job.status, job.attempts) == ("running", attempt))
            worker = cluster.process_of(running)
            return [worker, *eventually(worker.children)]

        first = worker_and_sandbox(1)
        first[0].kill()
        eventually(lambda: all(map(is_gone, first)))
        second = worker_and_sandbox(2)
        service.kill()
        eventually(lambda: all(map(is_gone, second)))
