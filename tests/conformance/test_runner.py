"""The suite must be able to fail: it is given wrong kernels here."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.backend import Backend
from fusetune_compiler.ir.graph import Graph
from tests.conformance import cpu
from tests.conformance.case import Case
from tests.conformance.runner import as_one_fusion, check


@dataclass(frozen=True)
class Impostor:
    """Compiles `body`, whatever it is asked for."""

    honest: Backend
    body: Graph

    @property
    def machine(self):
        return self.honest.machine

    def space(self, fusion):
        return self.honest.space(self.body)


def _norm(x, epsilon):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize(
    ("signature", "right", "planted", "wrong", "complaint"),
    [
        ("f32[99]", jnp.exp, "f32[98]", jnp.exp, "1 of 99 elements"),
        (
            "f32[99]",
            jnp.exp,
            "f32[99]",
            lambda x: jnp.pad(jnp.exp(x), (0, 1)),
            "writes outside|SIGSEGV|SIGBUS",
        ),
        ("f32[96]", jnp.exp, "f32[97]", lambda x: jnp.exp(x[:-1] + 0 * x[1:]), "SIGSEGV|SIGBUS"),
        ("f32[9001]:1..2", jnp.sum, "f32[9000]", jnp.sum, "1 of 1 elements"),
        ("f32[9,64]", lambda x: _norm(x, 1e-4), "f32[9,64]", lambda x: _norm(x, 0), "are wrong"),
        (
            "f32[9,64]:ties",
            lambda x: x.argmax(1),
            "f32[9,64]",
            lambda x: 63 - x[:, ::-1].argmax(1),
            "are wrong",
        ),
    ],
    ids=["unwritten tail", "overrun", "overread", "dropped element", "dropped epsilon", "last of ties"],
)
def test_rejects(signature, right, planted, wrong, complaint):
    device = cpu.device()
    body = as_one_fusion(Case("wrong", planted, wrong).module().graph).results[0].operands[0].regions[0]
    with pytest.raises(AssertionError, match=complaint):
        check(Case("right", signature, right), replace(device, backend=Impostor(device.backend, body)))


def test_rejects_a_case_that_xla_would_run():
    with pytest.raises((AssertionError, NotImplementedError), match="opaque"):
        check(Case("sort", "f32[99]", jnp.sort), cpu.device())
