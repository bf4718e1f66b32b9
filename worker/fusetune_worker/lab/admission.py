"""Refuses, before anything runs, a job that cannot be done."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from fusetune_compiler.ir.graph import Graph
from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.options import InputRange

# Verification holds the stock, tuned and reference results at once, and the reference's floats are wide.
_BYTES_PER_ELEMENT = 32
_SCRATCH_COPIES = 3


def check_ranges(graph: Graph, ranges: Sequence[InputRange]) -> None:
    for stated in ranges:
        subject = f"The range of parameter {stated.parameter}"
        if not 0 <= stated.parameter < len(graph.parameters):
            problem = f"names no parameter: the module has {len(graph.parameters)}, counted from 0"
        elif not _holds_a_value(graph, stated):
            problem = f"holds no value of type {graph.parameters[stated.parameter].dtype}"
        else:
            continue
        raise Refusal(ErrorCode.INVALID_OPTIONS, f"{subject} {problem}.")


def check_memory(graph: Graph, scratch_bytes: int, limit: int) -> None:
    """`limit` is the host's. A device with memory of its own knows its limit."""
    limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", limit)
    elements = sum(node.type.size for node in (*graph.parameters, *graph.results))
    needed = _BYTES_PER_ELEMENT * elements + _SCRATCH_COPIES * scratch_bytes
    if needed > limit:
        raise Refusal(
            ErrorCode.TOO_LARGE,
            f"Tuning and verifying this module takes about {needed / 2**30:,.1f} GiB of memory for its"
            f" tensors, and this worker allows {limit / 2**30:,.1f} GiB.",
        )


def _holds_a_value(graph: Graph, stated: InputRange) -> bool:
    dtype = graph.parameters[stated.parameter].dtype
    if not dtype.is_integer:
        return True
    limits = np.iinfo(dtype.numpy)
    return max(math.ceil(stated.low), limits.min) <= min(math.floor(stated.high), limits.max)
