"""Puts compiled kernels in the place of fusions, writing in place wherever that saves XLA a copy."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fusetune_compiler.backend import Kernel
from fusetune_compiler.ir.build import results_of
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Module, Node, postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import TensorType


def call_kernel(
    kernel: Kernel, inputs: Sequence[Node], outputs: Sequence[TensorType], aliases: Mapping[int, int]
) -> tuple[Node, ...]:
    """The kernel's outputs. `aliases` and `kernel.updates` say which take the buffer of an input."""
    types = (*(node.type for node in inputs), *outputs, *kernel.scratch)
    donors = {len(inputs) + output: donor for output, donor in {**aliases, **kernel.updates}.items()}
    buffers = dict(enumerate(inputs))
    for call in kernel.calls:
        reads = list(call.reads)
        for position, buffer in enumerate(call.writes):
            if buffer in donors and donors[buffer] not in reads:
                # An extra operand lands where the code expects this very result, which is the same memory.
                if len(reads) != len(call.reads) + position:
                    raise ValueError(
                        f"{call.target} must write first the outputs whose donor it does not read"
                    )
                reads.append(donors[buffer])
        attributes = {
            "target": call.target,
            "config": tuple(sorted(call.config.items())),
            "aliases": tuple((n, reads.index(donors[b])) for n, b in enumerate(call.writes) if b in donors),
        }
        operands = tuple(buffers[buffer] for buffer in reads)
        node = Node(Op.KERNEL, operands, tuple(types[buffer] for buffer in call.writes), attributes)
        buffers.update(zip(call.writes, results_of(node), strict=True))
    return tuple(buffers[len(inputs) + output] for output in range(len(outputs)))


def with_kernels(module: Module, kernels: Mapping[str, Kernel]) -> Module:
    """`module` calling `kernels`, which are keyed by the fingerprint of a fusion's body."""
    return replace(module, graph=_substitute(module.graph, kernels, _homes(module)))


def _homes(module: Module) -> dict[int, int]:
    """For a result, the parameter whose buffer it ends up in. `jax.jit` pairs them by type, in order."""
    free: dict[TensorType, deque[int]] = defaultdict(deque)
    for number in sorted(module.donated):
        free[module.graph.parameters[number].type].append(number)
    results = enumerate(module.graph.results)
    return {number: free[result.type].popleft() for number, result in results if free[result.type]}


def _substitute(graph: Graph, kernels: Mapping[str, Kernel], homes: Mapping[int, int]) -> Graph:
    wanted: dict[Node, list[tuple[int, Node]]] = defaultdict(list)
    for number, home in homes.items():
        if (result := graph.results[number]).op is Op.GET:
            wanted[result.operands[0]].append((result["index"], graph.parameters[home]))

    new: dict[Node, Node] = {}
    outputs: dict[Node, tuple[Node, ...]] = {}
    for node in graph.nodes:
        if node.op is Op.GET and node.operands[0] in outputs:
            new[node] = outputs[node.operands[0]][node["index"]]
            continue
        operands = tuple(new[operand] for operand in node.operands)
        if node.op is Op.FUSION and (kernel := kernels.get(fingerprint(node.regions[0]))):
            outputs[node] = call_kernel(
                kernel, operands, node.types, _aliases(graph, node, kernel, wanted[node])
            )
        elif node.op in (Op.WHILE, Op.CASE):
            # A loop's body writes each carried value over the last.
            carried = {number: number for number in range(len(node.types))}
            regions = tuple(
                _substitute(region, kernels, carried if node.op is Op.WHILE and position == 1 else {})
                for position, region in enumerate(node.regions)
            )
            new[node] = replace(node, operands=operands, regions=regions)
        else:
            new[node] = node.with_operands(operands)
    return Graph(graph.parameters, tuple(new[result] for result in graph.results))


def _aliases(
    graph: Graph, fusion: Node, kernel: Kernel, wanted: Sequence[tuple[int, Node]]
) -> dict[int, int]:
    """Of the outputs that end up in a parameter's buffer, those that can be written straight there."""
    aliases = dict(kernel.updates)
    for output, home in wanted:
        if fusion.operands.count(home) != 1:
            continue
        donor = fusion.operands.index(home)
        last_reader = next((call for call in reversed(kernel.calls) if donor in call.reads), None)
        if (
            (output, donor) in kernel.in_place
            and output not in aliases
            and donor not in aliases.values()
            and last_reader is not None
            and len(fusion.operands) + output in last_reader.writes
            and _is_last_use(graph, fusion, home)
        ):
            aliases[output] = donor
    return aliases


def _is_last_use(graph: Graph, user: Node, value: Node) -> bool:
    """Whether every other reader of `value` must have run before `user`. If not, XLA copies the value."""
    if value in graph.results:
        return False
    readers = graph.users[value]
    return len(readers) == 1 or set(readers) <= set(postorder([user], lambda node: node.operands))
