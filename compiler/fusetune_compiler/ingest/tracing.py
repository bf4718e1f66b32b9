"""Lets a rewrite be written in JAX."""

from collections.abc import Callable
from typing import Any

import jax

from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.graph import Node


def traced(function: Callable[..., Any], *operands: Node) -> tuple[Node, ...]:
    """Nodes that compute `function` of `operands`."""
    shapes = [jax.ShapeDtypeStruct(operand.shape, operand.dtype.numpy) for operand in operands]
    with jax.enable_x64(True):
        text = jax.jit(function, keep_unused=True).lower(*shapes).as_text()
    return ingest(text.encode()).graph.apply(operands)
