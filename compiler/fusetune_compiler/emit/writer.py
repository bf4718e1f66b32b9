"""Writes a module in MLIR's generic form, which is the same for every op. No node's name is written."""

import itertools
from collections.abc import Iterable, Sequence

from fusetune_compiler.emit.attributes import attributes_of, dictionary, tensor
from fusetune_compiler.ir.bitcast import decompose
from fusetune_compiler.ir.graph import Graph, Module, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import TensorType
from fusetune_compiler.stablehlo import ALIAS, DONOR

_CUSTOM_CALL = "stablehlo.custom_call"


def to_stablehlo(module: Module) -> str:
    """Fusions that have no kernel are inlined, and so left to XLA."""
    marks = {number: {DONOR: "true"} for number in module.donated}
    marks |= {number: {ALIAS: f"{result} : i32"} for result, number in module.aliases.items()}
    functions: list[str] = []
    main = _Function(functions).write("public @main", module.graph, marks)
    return "\n".join(("module @fusetune {", main, *functions, "}\n"))


def _tensors(types: Iterable[TensorType]) -> str:
    return ", ".join(map(tensor, types))


class _Function:
    def __init__(self, functions: list[str]) -> None:
        self._functions = functions
        self._lines: list[str] = []
        self._fresh = (f"%{number}" for number in itertools.count())

    def write(self, symbol: str, graph: Graph, marks: dict[int, dict[str, str]]) -> str:
        names = [next(self._fresh) for _ in graph.parameters]
        parameters = ", ".join(
            f"{name}: {tensor(node.type)}" + (f" {dictionary(marks[number])}" if number in marks else "")
            for number, (name, node) in enumerate(zip(names, graph.parameters, strict=True))
        )
        self._lines.append(
            f"func.func {symbol}({parameters}) -> ({_tensors(r.type for r in graph.results)}) {{"
        )
        self._body(graph, names, "func.return")
        return "\n".join((*self._lines, "}"))

    def _body(self, graph: Graph, arguments: Sequence[str], terminator: str) -> None:
        results = ", ".join(self._inline(graph, arguments))
        self._lines.append(f'"{terminator}"({results}) : ({_tensors(r.type for r in graph.results)}) -> ()')

    def _inline(self, graph: Graph, arguments: Sequence[str]) -> Sequence[str]:
        graph = graph.rewrite(lambda node: decompose(node) if node.op is Op.BITCAST else node)
        names: dict[Node, Sequence[str]] = {
            node: [name] for node, name in zip(graph.parameters, arguments, strict=True)
        }
        for node in graph.nodes[len(graph.parameters) :]:
            if node.op is Op.GET:
                names[node] = [names[node.operands[0]][node["index"]]]
                continue
            operands = [names[operand][0] for operand in node.operands]
            names[node] = (
                self._inline(node.regions[0], operands)
                if node.op is Op.FUSION
                else self._node(node, operands)
            )
        return [names[result][0] for result in graph.results]

    def _node(self, node: Node, operands: Sequence[str]) -> Sequence[str]:
        mlir = (
            node["name"] if node.op is Op.OPAQUE else _CUSTOM_CALL if node.op is Op.KERNEL else node.op.mlir
        )
        own = len(operands) - node.captures
        results = [next(self._fresh) for _ in node.types]
        attributes = attributes_of(node)
        line = f'{", ".join(results)} = "{mlir}"({", ".join(operands[:own])})'
        if mlir == _CUSTOM_CALL and node.regions:
            attributes["called_computations"] = f"[{', '.join(map(self._callee, node.regions))}]"
        elif node.regions:
            for number, region in enumerate(node.regions):
                self._lines.append("}, {" if number else f"{line} ({{")
                self._region(region, operands[own:])
            line = "})"
        inputs = _tensors(operand.type for operand in node.operands[:own])
        self._lines.append(f"{line} {dictionary(attributes)} : ({inputs}) -> ({_tensors(node.types)})")
        return results

    def _region(self, region: Graph, captures: Sequence[str]) -> None:
        """MLIR's regions see the values around them, so captures need no parameters."""
        own = {
            next(self._fresh): node for node in region.parameters[: len(region.parameters) - len(captures)]
        }
        self._lines.append(f"^entry({', '.join(f'{name}: {tensor(n.type)}' for name, n in own.items())}):")
        self._body(region, [*own, *captures], "stablehlo.return")

    def _callee(self, graph: Graph) -> str:
        number = len(self._functions)
        self._functions.append("")  # Holds the number while the function writes its own callees.
        self._functions[number] = _Function(self._functions).write(f"private @callee{number}", graph, {})
        return f"@callee{number}"
