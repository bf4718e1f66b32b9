"""The tuner here adds MARK to every float result, so each test can tell which module ran."""

import os
import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import fusetune
from fusetune.cli import app
from fusetune.jitting import copies, keeper, lookup, misses
from fusetune_compiler import archive
from fusetune_compiler.backends import local_targets
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.runtime import as_function
from fusetune_schemas.config import FusionConfig
from fusetune_schemas.settings import Settings
from fusetune_worker.contract import Device, Tuned
from fusetune_worker.jobs.worker import Worker
from tests.fleet.fakes import Script, make_config
from tests.store.postgresql import free_port

MARK = 1000
X = np.arange(4, dtype=np.float32)
HERE = local_targets()[0]
jit = partial(fusetune.jit, wait=True)


class MarkingTuner:
    def __init__(self):
        self.modules, self.keepers, self.script = [], [], {}

    def tune(self, module, options, job):
        self.modules.append(module)
        read, function = ingest(module), as_function(module)
        shapes = [jax.ShapeDtypeStruct(node.shape, node.dtype.numpy) for node in read.graph.parameters]
        marked = jax.jit(
            lambda *arrays: [x + MARK if x.dtype.kind == "f" else x for x in function(*arrays)],
            keep_unused=True,
        )
        knobs = None if self.script.get("outcome") == "no_gain" else {}
        fusion = FusionConfig(fingerprint="f", knobs=knobs, name="f", kind="loop", ops=())
        config = make_config(Script(program=fingerprint(read), **self.script), HERE, options.budget, [fusion])
        return Tuned(config, archive.write(config, marked.lower(*shapes).as_text(), {}, {}))


@pytest.fixture(autouse=True)
def tuner(monkeypatch):
    tuner = MarkingTuner()
    local = partial(
        fusetune.Local, find_devices=lambda: [Device(HERE)], open_tuner=lambda _: nullcontext(tuner)
    )
    monkeypatch.setattr(misses, "Local", local)
    monkeypatch.setattr("fusetune.local.Local", local)
    monkeypatch.setattr(misses, "_unreachable", set())
    monkeypatch.setattr(copies.Copies, "call_keeper", lambda self, *_: tuner.keepers.append(self))
    monkeypatch.setattr(keeper, "_wait_until_idle", lambda _: None)
    lookup.warn_once.cache_clear()
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        yield tuner


@pytest.fixture
def server(site, tuner):
    site.worker = Worker(Settings(), site.database, HERE, tuner)
    site.add_target(HERE, site.worker.id)
    return site


def double(x):
    return 2 * x


def assert_tuned(actual, stock):
    assert jax.tree.structure(actual) == jax.tree.structure(stock)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(stock), strict=True):
        np.testing.assert_allclose(got, wanted + MARK, rtol=1e-6)


def is_tuned(function):
    result = function(X)
    assert result[1] in (2, 2 + MARK)
    return result[1] > MARK


def test_pytree_keyword_static_and_unused_arguments(tuner):
    def function(tree, power, unused, *, shift, mode="plain"):
        """Documented."""
        assert isinstance(power, int) and isinstance(mode, str)
        return {"sum": tree["b"][0] ** power - tree["a"] + shift, "none": None, "same": (tree["a"],)}

    options = {"static_argnums": 1, "static_argnames": "mode"}
    tuned, stock = jit(**options)(function), jax.jit(function, **options)
    assert (tuned.__name__, tuned.__doc__) == ("function", "Documented.")
    for power in (2, 3, 2):
        call = ({"a": X, "b": [X + 1]}, power, np.zeros(9)), {"shift": 0.5, "mode": "fancy"}
        assert_tuned(tuned(*call[0], **call[1]), stock(*call[0], **call[1]))
    assert len(tuner.modules) == 2
    lowered = stock.lower(*call[0], **call[1]).as_text().encode()
    assert fingerprint(ingest(tuner.modules[0])) == fingerprint(ingest(lowered))


def test_the_function_is_traced_once_and_weak_types_and_keys_pass_through():
    traces = []

    def function(key, scalar):
        traces.append(key)
        return jax.random.fold_in(key, 1), scalar * 2

    tuned = jit(function)
    for _ in range(2):
        key, scalar = tuned(jax.random.key(0), 1.0)
    assert key == jax.random.fold_in(jax.random.key(0), 1)
    assert (scalar, scalar.weak_type, len(traces)) == (2 + MARK, True, 1)


def test_any_callable_will_do():
    @dataclass(frozen=True)
    class Scale:
        by: int

        def __call__(self, x):
            return self.by * x

    for function in (Scale(2), partial(jnp.multiply, 2), jax.jit(double), jit(double)):
        assert is_tuned(jit(function))
    with pytest.raises(TypeError, match="callable"):
        jit(3)
    with pytest.raises(ValueError, match="budget"):
        jit(double, budget=0)


@pytest.mark.parametrize("options", [{"donate_argnums": 2}, {"donate_argnames": "state"}])
def test_donations_reach_the_module_and_the_buffers(tuner, options):
    kept, state = jnp.ones(4), {"w": jnp.ones(4)}
    step = jit(lambda n, kept, state: {"w": state["w"] * n + kept}, static_argnums=0, **options)
    assert_tuned(step(2, kept, state), {"w": 3})
    assert (kept.is_deleted(), state["w"].is_deleted()) == (False, True)
    assert ingest(tuner.modules[0]).donated == {1}


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        lambda f: lambda x: jax.jit(lambda y: jax.jit(f)(y) * 1)(x),
        lambda f: lambda x: jax.lax.map(f, x[None])[0],
    ],
)
def test_closed_over_arrays_are_never_submitted(tuner, array, wrap):
    for weights in (array(X + 0.5), array(X - 7)):
        assert_tuned(jit(wrap(lambda x, weights=weights: x * weights))(X), X * weights)
    (module,) = tuner.modules
    assert len(ingest(module).graph.parameters) == 2


def test_a_function_whose_arrays_cannot_be_taken_out_is_not_submitted(tuner):
    weights = jnp.full(4, 2.0)
    with pytest.warns(RuntimeWarning, match="closes over an array"):
        assert not is_tuned(jit(lambda x: jax.lax.map(jax.jit(lambda y: y * weights), x[None])[0]))
    assert not tuner.modules


def test_it_stays_tuned_inside_jit_and_scan():
    tuned = jit(double)
    assert_tuned(jax.jit(lambda x: tuned(x + 1) - 2)(X), 2 * X)
    assert_tuned(jax.lax.scan(lambda _, row: (None, tuned(row)), None, X[None])[1], 2 * X[None])
    assert_tuned(jax.jit(lambda x, y: jit(lambda z: z * y)(x))(X, X + 1), X * (X + 1))
    assert_tuned(tuned.lower(X).compile()(X), 2 * X)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.value_and_grad(lambda x: f(x).sum()),
        lambda f: jax.jit(jax.value_and_grad(lambda x: jax.lax.map(jax.checkpoint(f), x[None]).sum())),
        lambda f: lambda x: jax.jvp(f, (x,), (x,)),
        lambda f: lambda x: jax.linear_transpose(f, x)(x),
        lambda f: lambda x: jax.vmap(f)(x[None]),
        lambda f: lambda x: jax.eval_shape(f, x).shape,
        lambda f: lambda x: jax.export.export(f)(x).call(x),
        lambda f: jax.disable_jit()(f),
    ],
)
def test_transformations_see_the_function_as_written(tuner, transform):
    np.testing.assert_equal(
        jax.device_get(transform(jit(double))(X)), jax.device_get(transform(jax.jit(double))(X))
    )
    assert not tuner.modules


def test_custom_derivatives_and_checks_survive():
    @jax.custom_vjp
    def reversing(x):
        return x

    reversing.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))
    assert jax.grad(jit(reversing))(1.0) == -1
    error, _ = checkify.checkify(jit(jnp.log), checkify.float_checks)(X - 1)
    assert "nan" in error.get()


def test_a_gradient_is_tuned_by_wrapping_it():
    assert is_tuned(jit(jax.grad(lambda x: jax.checkpoint(jnp.square)(x).sum())))


def test_a_function_with_effects_keeps_them(tuner):
    seen = []
    assert not is_tuned(jit(lambda x: (jax.debug.callback(seen.append, x), 2 * x)[1]))
    jax.effects_barrier()
    assert (len(seen), tuner.modules) == (1, [])


def test_without_a_server_a_miss_runs_stock_and_the_keeper_tunes_for_the_next_start(tuner):
    assert not is_tuned(fusetune.jit(double))
    assert not tuner.modules
    keeper.keep(tuner.keepers[0], "cpu", os.getpid())
    assert is_tuned(fusetune.jit(double))
    assert len(tuner.modules) == 1


def test_a_damaged_copy_is_fetched_again(tuner):
    assert is_tuned(jit(double))
    copies.Copies.here("cpu").path(tuner.modules[0]).write_bytes(b"PK")
    assert is_tuned(fusetune.jit(double))
    assert len(tuner.modules) == 1


def test_no_gain_runs_the_function_and_degraded_is_not_kept(tuner):
    tuner.script = {"outcome": "degraded"}
    with pytest.warns(RuntimeWarning, match="degraded"):
        assert is_tuned(jit(double))
    assert not is_tuned(fusetune.jit(double))
    tuner.script = {"outcome": "no_gain"}
    assert not is_tuned(jit(double))


def test_a_larger_budget_continues_a_search_that_was_cut_short(tuner):
    tuner.script = {"needs_budget": 5}
    for budget, tunings in [(1, 1), (1, 1), (5, 2), (9, 2)]:
        assert is_tuned(jit(double, budget=budget))
        assert len(tuner.modules) == tunings


def test_a_search_that_was_cut_short_serves_while_the_keeper_continues_it(tuner):
    tuner.script = {"needs_budget": 5}
    assert is_tuned(jit(double, budget=1))
    assert is_tuned(fusetune.jit(double, budget=5))
    assert (len(tuner.modules), len(tuner.keepers)) == (1, 1)


def test_a_search_that_was_cut_short_serves_while_the_server_continues_it(server, tuner):
    tuner.script = {"needs_budget": 5}
    assert is_tuned(jit(double, budget=1, server=server.url))
    assert is_tuned(fusetune.jit(double, budget=5, server=server.url))
    assert (len(tuner.modules), len(server.deliveries())) == (1, 1)


def test_a_refused_module_warns_and_runs_stock(tuner):
    def refuse(*_):
        raise fusetune.Refusal("too_large", "It is huge.")

    tuner.tune = refuse
    with pytest.warns(RuntimeWarning, match="double runs on stock XLA. It is huge"):
        assert not is_tuned(jit(double))


def test_a_miss_is_submitted_and_a_warm_start_asks_nobody(server, monkeypatch):
    monkeypatch.setenv("FUSETUNE_SERVER", server.url)
    assert not is_tuned(fusetune.jit(double))
    server.work()
    assert is_tuned(fusetune.jit(double))
    server.requests.clear()
    assert is_tuned(fusetune.jit(double))
    assert not server.requests


def test_a_server_that_is_down_costs_one_warning():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.warns(RuntimeWarning, match="No answer") as caught:
        assert not any(is_tuned(fusetune.jit(f, server=url)) for f in (double, lambda x: x + x))
    assert len(caught) == 1


def test_a_config_that_the_server_revokes_is_dropped(server, tuner, monkeypatch):
    monkeypatch.setenv("FUSETUNE_SERVER", server.url)
    assert is_tuned(jit(double))
    monkeypatch.setattr(copies, "RECHECK_SECONDS", -1)
    assert is_tuned(fusetune.jit(double))
    (kept,) = tuner.keepers
    keeper.keep(kept, "cpu", os.getpid())
    assert kept.path(tuner.modules[0]).exists()
    with fusetune.Client() as client:
        client.revoke(client.configs().items[0].id)
    keeper.keep(kept, "cpu", os.getpid())
    assert not is_tuned(fusetune.jit(double))


def test_revoking_here_drops_the_copy_at_once(tuner):
    assert is_tuned(jit(double))
    copy = copies.Copies.here("cpu").path(tuner.modules[0])
    app(["cache", "revoke", archive.read(copy.read_bytes()).config.id], standalone_mode=False)
    assert not is_tuned(fusetune.jit(double))


def test_a_warm_start_imports_nothing_heavy_and_several_devices_run_stock():
    assert is_tuned(jit(double))
    program = """
import sys, jax, numpy as np, fusetune
jax.config.update("jax_num_cpu_devices", 2)
def double(x): return 2 * x
x, tuned = np.arange(4, dtype=np.float32), fusetune.jit(double)
spread = jax.device_put(x, jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i")))
mapped = jax.jit(jax.shard_map(tuned, mesh=spread.sharding.mesh, in_specs=jax.P("i"), out_specs=jax.P("i")))
print(tuned(x)[1], tuned(spread)[1], mapped(spread)[1])
print(*{"pydantic", "sqlalchemy", "httpx"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True)
    assert printed.stdout.split() == ["1002.0", "2.0", "2.0"]
