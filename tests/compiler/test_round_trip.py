"""Ingesting a program, simplifying it and emitting it again does not change what it computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler import stablehlo
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.simplify import simplify
from fusetune_compiler.runtime import as_function
from fusetune_schemas.errors import ErrorCode, Refusal
from tests.compiler.helpers import MACHINE, draw, parse, run

X = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
INDICES = np.array([3, 0, 2, 2], np.int32)


def movement(x, i):
    padded = lax.pad(x, 1.5, [(1, -1, 1), (0, 2, 0)])
    window = lax.dynamic_slice(x, (i[0], i[2]), (2, 3))
    updated = lax.dynamic_update_slice(x, window, (i[1], i[0]))
    gathered = x[i], jnp.take_along_axis(x, i[:, None], 1)
    return padded, updated, *gathered, jnp.concatenate([x[::-1, 1::2].T, x.reshape(6, 4)]), x[:0]


def reductions(x, i):
    pooled = lax.reduce_window(x, -np.inf, lax.max, (2, 3), (1, 2), ((1, 0), (0, 2)), (1, 1), (2, 1))
    batched = jnp.einsum("bi,bj->bij", x, x, precision="highest")
    return pooled, x.argmax(1), x.cumsum(1), x @ x.T, x @ x[0], batched, jax.nn.softmax(x)


def control_flow(x, i):
    def step(carry, row):
        return lax.switch(i[2], [lambda: carry, lambda: x[0], lambda: carry * row + x[1]]), carry.sum()

    return *lax.scan(step, x[3], x), lax.cond(i[1] > 0, lambda: x, lambda: -x)


def unmodelled(x, i):
    convolved = lax.conv(x[None, None], x[None, None, :2, :2], (1, 1), "SAME")
    special = jnp.arcsin(x / 9), jnp.sinh(x), lax.erf_inv(x / 9), lax.optimization_barrier(x)
    noise = jax.random.normal(jax.random.key(i[0]), (3,))
    return x.argsort(), x.at[i].add(x), *lax.top_k(x, 2), convolved, jnp.fft.rfft(x), noise, *special


def libraries(x, i):
    square = x @ x.T
    gammas = lax.lgamma(x), lax.digamma(x)
    tridiagonal = lax.linalg.tridiagonal_solve(x[:, 0], x[:, 1], x[:, 2], x, perturb_singular=True)
    return (
        jnp.linalg.cholesky(square),
        jnp.linalg.solve(square, x),
        tridiagonal,
        *gammas,
        *lax.approx_max_k(x, 2),
    )


@pytest.mark.parametrize("dialect", ["hlo", "stablehlo"])
@pytest.mark.parametrize("function", [movement, reductions, control_flow, unmodelled, libraries])
def test_results_match_jit(function, dialect):
    jitted = jax.jit(function, keep_unused=True)
    module = parse(jitted.lower(X, INDICES).as_text(dialect))
    simplified = simplify(module.graph, MACHINE).graph
    verify(module.graph)
    verify(simplified)
    assert fingerprint(parse(to_stablehlo(module))) == fingerprint(module)
    results = as_function(stablehlo.portable(to_stablehlo(Module(simplified))))(X, INDICES)
    for result, expected in zip(results, jitted(X, INDICES), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


def test_names_are_never_written():
    module = parse('x = f32[2] parameter(0) \n ROOT r = f32[2] negate(x), metadata={op_name="secret"}')
    assert module.graph.results[0].name == "secret"
    assert "secret" not in to_stablehlo(module)


def test_every_shared_form_computes_the_same(shared):
    first, *others = (ingest(path.read_bytes()) for path in sorted((shared / "corpus/forms").iterdir()))
    arguments = draw(first)
    (expected,) = run(first, *arguments)
    for module in others:
        np.testing.assert_allclose(run(module, *arguments)[0], expected, rtol=1e-5, atol=1e-6)


def test_every_shared_model_survives(shared):
    for path in (*shared.glob("corpus/models/*"), *shared.glob("suite/*/*.hlo")):
        module = ingest(path.read_bytes())
        verify(simplify(module.graph, MACHINE).graph)
        assert fingerprint(parse(to_stablehlo(module))) == fingerprint(module), path.name


def test_every_shared_bad_module_is_refused(shared):
    codes = {}
    for path in (shared / "corpus/bad").iterdir():
        with pytest.raises(Refusal) as refusal:
            ingest(path.read_bytes())
        codes[path.stem] = refusal.value.code
    assert codes["elided_constant"] is ErrorCode.ELIDED_CONSTANT
    assert codes["allreduce_8"] is ErrorCode.SEVERAL_DEVICES
