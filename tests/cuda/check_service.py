"""One job through the service and its own worker, on this machine's device."""

import os
import subprocess
import sys

from fusetune import TuneOptions
from fusetune_compiler.export import export
from tests.fleet.cluster import Cluster, eventually

_SIZE = 8192 if os.environ["JAX_PLATFORMS"] == "cuda" else 1024

# Each runs in a process that cannot import Triton.
_PRELUDE = f"""
import sys
sys.modules["triton"] = None
import jax, jax.numpy as jnp, numpy as np
def step(u):
    for _ in range(4):
        u = u + 0.1 * (sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u)
    return jax.nn.softmax(u)
u = np.random.default_rng(0).normal(size=({_SIZE}, {_SIZE})).astype("f4")
def compare(results):
    np.testing.assert_allclose(np.asarray(results[0]), np.asarray(jax.jit(step)(u)), rtol=1e-4)
"""
_LOWER = "print(jax.jit(step).lower(u).as_text())"
_LOAD = "import fusetune; compare(fusetune.load(sys.stdin.buffer.read())(u))"
_DESERIALISE = """
sys.modules.update(dict.fromkeys(["fusetune", "fusetune_compiler"]))
compare(jax.export.deserialize(bytearray(sys.stdin.buffer.read())).call(u))
"""


def python(code, given=b""):
    done = subprocess.run([sys.executable, "-c", _PRELUDE + code], input=given, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout


def test_a_job_comes_back_tuned_and_runs_without_triton(tmp_path):
    with Cluster(tmp_path) as cluster:
        try:
            cluster.start_service(workers=1)
            (worker,) = eventually(lambda: list(cluster.client.workers()))
            result = cluster.client.tune(python(_LOWER), TuneOptions(budget=15))
        finally:
            print(cluster.log()[-4000:])
    config = result.config
    assert config.target.platform == os.environ["JAX_PLATFORMS"], worker
    assert config.outcome == "tuned", config.reason
    python(_LOAD, result.archive)
    if config.target.platform == "cuda":
        python(_DESERIALISE, export(result.archive))
