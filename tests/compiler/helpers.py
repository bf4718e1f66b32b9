"""Modules from text or from JAX functions, and their results on stock XLA."""

import jax
import numpy as np

from fusetune_compiler.backend import Machine
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.runtime import as_function

MACHINE = Machine(
    bytes_per_second=20e9,
    flops_per_second=100e9,
    dot_flops_per_second=200e9,
    launch_seconds=2e-6,
    max_buffers=64,
)


def parse(text):
    """HLO or StableHLO text as a module. Bare HLO instructions are taken as the entry computation."""
    if not any(word in text for word in ("ENTRY", "func.func")):
        text = f"HloModule test\nENTRY main {{\n{text}\n}}"
    return ingest(text.encode())


def trace(function, *arguments, **jit_options):
    return parse(jax.jit(function, keep_unused=True, **jit_options).lower(*arguments).as_text())


def run(module, *arrays, objects=None):
    """The module's results as NumPy arrays."""
    return [np.asarray(result) for result in as_function(to_stablehlo(module), objects or {})(*arrays)]


def draw(module, seed=0):
    """An array for each parameter: normal floats, and integers from 0 to 3."""
    random = np.random.default_rng(seed)
    return [
        np.asarray(
            random.integers(0, 4, node.shape)
            if node.dtype.numpy.kind in "iub"
            else random.normal(size=node.shape)
        ).astype(node.dtype.numpy)
        for node in module.graph.parameters
    ]


def ops(graph):
    """The names of a graph's ops in order, without its parameters."""
    return [str(node.op) for node in graph.nodes[len(graph.parameters) :]]
