"""Turns a transposed convolution into ordinary ones, which multiply no holes.

With a source dilated by `d`, every `d`th result meets elements with the same taps. Each such phase is a
convolution with those taps alone, and the phases are interleaved.
"""

import math
from collections.abc import Sequence

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.build import broadcast, combine, full, reshape, sliced, summed, with_axis
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import TensorType
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.tiles.formula import refusal

_MOST_PHASES = 16


def phase_expansion(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, lambda region: region.rewrite(_expanded))


def _expanded(node: Node) -> Node:
    if node.op is not Op.CONVOLUTION or refusal(node) or math.prod(node["lhs_dilation"]) > _MOST_PHASES:
        return node
    steps = zip(node["lhs_dilation"], node["window_strides"], node["rhs_dilation"], strict=True)
    dilated = (number for number, (holes, *others) in enumerate(steps) if holes > 1 and others == [1, 1])
    if (spatial := next(dilated, None)) is None:
        return node

    count, axis = node["lhs_dilation"][spatial], node["output_dimensions"][2 + spatial]
    length = -(-node.shape[axis] // count)
    result = TensorType(node.dtype, with_axis(node.shape, axis, length))
    taps = [_taps(node, spatial, phase) for phase in range(count)]
    phases = []
    for phase, own in enumerate(taps):
        parts = [_phase(node, spatial, phase, own, result)] if own else []
        parts += (_times_holes(node, each, result) for each in taps if each and each is not own)
        phases.append(reshape(combine(Op.ADD, parts), with_axis(node.shape, axis, length, 1)))
    return sliced(_interleaved(phases, axis), [0] * node.type.rank, node.shape)


def _taps(node: Node, spatial: int, phase: int) -> Node | None:
    """The part of the kernel that meets elements in this phase."""
    kernel, axis = node.operands[1], node["kernel_dimensions"][2 + spatial]
    step = node["lhs_dilation"][spatial]
    taps = range((node["padding_low"][spatial] - phase) % step, kernel.shape[axis], step)
    if not taps:
        return None
    starts, strides = (
        with_axis((usual,) * kernel.type.rank, axis, own) for usual, own in ((0, taps.start), (1, step))
    )
    return sliced(kernel, starts, with_axis(kernel.shape, axis, len(taps)), strides)


def _phase(node: Node, spatial: int, phase: int, taps: Node, result: TensorType) -> Node:
    source = node.operands[0]
    size, window, length = (
        shape[node[f"{name}_dimensions"][2 + spatial]]
        for name, shape in (("input", source.shape), ("kernel", taps.shape), ("output", result.shape))
    )
    low = (node["padding_low"][spatial] - phase) // node["lhs_dilation"][spatial]
    own = {"lhs_dilation": 1, "padding_low": low, "padding_high": length + window - 1 - size - low}
    attributes = {**node.attributes, **{name: with_axis(node[name], spatial, own[name]) for name in own}}
    return _expanded(Node(Op.CONVOLUTION, (source, taps), result, attributes, name=node.name))


def _times_holes(node: Node, taps: Node, result: TensorType) -> Node:
    """What `taps` add where they meet only holes: zero, unless one of a feature's weights is not finite."""
    sums = summed(combine(Op.MULTIPLY, [taps, full(taps.type, 0)]), node["kernel_dimensions"][1:])
    converted = Node(Op.CONVERT, (sums,), TensorType(result.dtype, sums.shape))
    return broadcast(converted, result.shape, [node["output_dimensions"][1]])


def _interleaved(phases: Sequence[Node], axis: int) -> Node:
    """Each of `phases` has an axis of one element after `axis`."""
    stacked = TensorType(phases[0].dtype, with_axis(phases[0].shape, axis + 1, len(phases)))
    joined = Node(Op.CONCATENATE, tuple(phases), stacked, {"dimension": axis + 1})
    return reshape(
        joined, (*stacked.shape[:axis], math.prod(stacked.shape[axis:][:2]), *stacked.shape[axis + 2 :])
    )
