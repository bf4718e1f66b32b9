"""Lists a module's fusions, wherever they stand, and says how often each runs."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from fusetune_compiler.backend import Machine
from fusetune_compiler.cost import traffic
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Node, literal
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_schemas.config import FusionConfig
from fusetune_worker.protocol import Site

_GUESSED_TRIPS = 16


def sites(
    graph: Graph, machine: Machine, homes: Mapping[int, int] = MappingProxyType({}), runs: int = 1
) -> Iterator[tuple[Site, Node]]:
    """`homes` gives, for a result of `graph`, the parameter whose buffer it takes."""
    after: dict[Node, dict[str, None]] = {}
    for node in graph.nodes:
        after[node] = {name: None for operand in node.operands for name in after[operand]}
        if node.op is Op.FUSION:
            outline = _outline(node, tuple(after[node]), runs, machine)
            yield Site(fusion=outline, in_place=_in_place(node, graph, homes)), node
            after[node] = {node.name: None}
        elif node.op in (Op.WHILE, Op.CASE):
            for position, region in enumerate(node.regions):
                is_body = node.op is Op.WHILE and position == 1
                carried = {number: number for number in range(len(node.types)) if is_body}
                yield from sites(region, machine, carried, runs * _repeats(node))


def trip_count(loop: Node) -> int | None:
    """The trips of a loop that counts up by a constant, between constants."""
    condition, body = loop.regions
    test = condition.results[0]
    if test.op is not Op.COMPARE or test["direction"] is not Direction.LT:
        return None
    counter, bound = test.operands
    if counter not in condition.parameters[: len(body.results)] or not counter.dtype.is_integer:
        return None
    index = condition.parameters.index(counter)
    advance = body.results[index]
    if advance.op is not Op.ADD or body.parameters[index] not in advance.operands:
        return None
    step = advance.operands[advance.operands[0] is body.parameters[index]]

    def known(node: Node, region: Graph) -> int | None:
        if node in region.parameters:
            position = region.parameters.index(node)
            if position < len(body.results) and body.results[position] is not body.parameters[position]:
                return None
            node = loop.operands[position]
        return int(literal(node).item()) if node.op is Op.CONSTANT else None

    start, stop, stride = known(loop.operands[index], body), known(bound, condition), known(step, body)
    return None if start is None or stop is None or not stride else len(range(start, stop, stride))


def may_not_end(graph: Graph) -> bool:
    """Whether the trips of any loop depend on the data."""
    return any(
        (node.op is Op.WHILE and trip_count(node) is None) or any(map(may_not_end, node.regions))
        for node in graph.nodes
    )


def _repeats(node: Node) -> int:
    trips = trip_count(node) if node.op is Op.WHILE else 1
    return _GUESSED_TRIPS if trips is None else trips


def _in_place(fusion: Node, graph: Graph, homes: Mapping[int, int]) -> dict[int, int]:
    """The outputs that end up in an input's buffer: as the graph's results, or as updates of a temporary."""
    body, operands = fusion.regions[0], fusion.operands
    takers: dict[int, int] = {}
    for number, home in homes.items():
        result, donor = graph.results[number], graph.parameters[home]
        if result.operands == (fusion,) and donor in operands and result.type == donor.type:
            takers[operands.index(donor)] = result["index"]
    for output, result in enumerate(body.results):
        if result.op is Op.DYNAMIC_UPDATE_SLICE and result.operands[0] in body.parameters:
            position = body.parameters.index(result.operands[0])
            if operands[position].op is not Op.PARAMETER:
                takers.setdefault(position, output)
    return {output: position for position, output in takers.items()}


def _outline(fusion: Node, after: tuple[str, ...], runs: int, machine: Machine) -> FusionConfig:
    body = fusion.regions[0]
    work = traffic(body)
    members = [node for node in body.nodes if node.op not in (Op.PARAMETER, Op.GET)]
    return FusionConfig(
        fingerprint=fingerprint(body),
        knobs=None,
        name=fusion.name,
        kind=fusion["kind"],
        ops=tuple(str(node.op) for node in members),
        sources=tuple(node.name for node in members),
        after=after,
        runs=runs,
        bytes_moved=int(work.bytes),
        flops=int(work.flops + work.dot_flops),
        roofline_seconds=work.seconds(machine),
    )
