"""Has a fusion write a value twice where the program returns it twice. XLA would copy it, on one thread."""

from dataclasses import replace

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node, get
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult
from fusetune_compiler.passes.fusion.merging import can_merge, source
from fusetune_compiler.passes.fusion.outline import replaced


def repeated_results(graph: Graph, machine: Machine) -> PassResult:
    seen: set[Node] = set()
    extras: dict[Node, list[int]] = {}
    for position, result in enumerate(graph.results):
        if result in seen and result.op is Op.GET and can_merge(source(result)):
            extras.setdefault(source(result), []).append(position)
        seen.add(result)

    results, replacements = list(graph.results), {}
    for fusion, positions in extras.items():
        (body,) = fusion.regions
        outputs = (*body.results, *(body.results[results[position]["index"]] for position in positions))
        if len(fusion.operands) + len(outputs) <= machine.max_buffers:
            types = tuple(output.type for output in outputs)
            wider = replacements[fusion] = replace(
                fusion, result=types, regions=(Graph(body.parameters, outputs),)
            )
            for number, position in enumerate(positions, len(body.results)):
                results[position] = get(wider, number)
    if not replacements:
        return PassResult(graph, changed=False)
    return PassResult(replaced(Graph(graph.parameters, tuple(results)), replacements), changed=True)
