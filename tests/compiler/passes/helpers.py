"""Fusions of small JAX programs, by structure."""

import jax
import numpy as np

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.pipeline import optimise
from tests.compiler.helpers import MACHINE, trace


def array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def fusions(graph):
    """Those in loops and branches too."""
    found = []
    for node in graph.nodes:
        inner = (each for region in node.regions for each in fusions(region))
        found += [node] if node.op is Op.FUSION else inner
    return found


def fuse(function, *arguments, machine=MACHINE):
    """The fusions that the whole pipeline makes, and the reasons for the merges that it refuses."""
    module, decisions = optimise(trace(function, *arguments), machine)
    return fusions(module.graph), {decision.reason for decision in decisions if not decision.accepted}


def count(fusion, op):
    return sum(node.op is op for node in fusion.regions[0].nodes)
