"""From a fusion's graph to its formula: one `Store` for each output, found by following indexing maps."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.indexing.expr import ZERO, Expr, Variable, flatten, runtime
from fusetune_compiler.indexing.maps import MAX_ATOMS, Constraint, exprs
from fusetune_compiler.indexing.operands import input_to_output, output_to_input
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op, Precision, Role
from fusetune_compiler.ir.types import DType, Kind
from fusetune_compiler.tiles import axes, reducers
from fusetune_compiler.tiles.recursion import deep_recursion
from fusetune_compiler.tiles.terms import (
    Axis,
    Buffer,
    Constant,
    Index,
    Load,
    Memory,
    Reducer,
    Reduction,
    Result,
    Store,
    Term,
    apply,
    convert,
    points,
    scalar,
    select,
    within,
)

MAX_TERMS = 20_000
_SHORT_REDUCTION, _SHORT_WINDOW = 4, 27
"""Up to these many elements, a reduction is written out as a chain of ops."""

Point = tuple[Expr, ...]


@dataclass(frozen=True)
class Formula:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    stores: tuple[Store, ...]
    updates: Mapping[int, int]
    """For an output that is only partly written, the input that holds the rest."""


def refusal(node: Node) -> str | None:
    """Why no kernel can compute `node`, if that is so."""
    if node.op is Op.GET:
        return refusal(node.operands[0])
    if node.op.role is Role.STRUCTURE or node.captures:
        return f"{node.op} is not an op that kernels compute"
    types = [*node.types, *(each for operand in node.operands for each in operand.types)]
    if any(each.dtype.kind is Kind.OTHER or not each.size for each in types):
        return "a tensor is empty, or of a type that kernels do not compute with"
    if node.op is Op.CONSTANT and node.type.size > 1:
        return "a table of constants is passed as an operand"
    if node.regions and not reducers.monoid_ops(node.regions[0]) and reducers.selection_key(node) is None:
        return "its reducer may depend on the order of the elements"
    if node.op is Op.REDUCE_WINDOW and not reducers.pads_harmlessly(node):
        return "it pads with an initial value that is not neutral"
    if node.op.contracts:
        wide = node.dtype.computed_as
        if wide is DType.PRED or any(
            each.dtype.is_float != wide.is_float or each.dtype.bytes > wide.bytes for each in types
        ):
            return "its operands do not fit its result's type"
    return None


@deep_recursion()
def formula(fusion: Graph) -> Formula:
    for node in fusion.nodes[len(fusion.parameters) :]:
        if reason := refusal(node):
            raise Unsupported(reason)
    writer = _Writer(fusion)
    outputs = tuple(Buffer(Memory.OUTPUT, number, node.type) for number, node in enumerate(fusion.results))
    updates = {
        number: fusion.parameters.index(node.operands[0])
        for number, node in enumerate(fusion.results)
        if _updates_in_place(fusion, node)
    }
    stores = [
        (writer.update if output.number in updates else writer.store)(node, output)
        for node, output in zip(fusion.results, outputs, strict=True)
    ]
    return Formula(tuple(writer.inputs.values()), outputs, axes.normalise(stores), updates)


def _updates_in_place(fusion: Graph, node: Node) -> bool:
    if node.op is not Op.DYNAMIC_UPDATE_SLICE or fusion.users[node] or fusion.results.count(node) > 1:
        return False
    whole = node.operands[0]
    return whole.op is Op.PARAMETER and list(fusion.users[whole]) == [node] and whole not in node.operands[1:]


class _Writer:
    def __init__(self, fusion: Graph) -> None:
        self.inputs = {node: Buffer(Memory.INPUT, n, node.type) for n, node in enumerate(fusion.parameters)}
        self._terms: dict[tuple[Node, Point], tuple[Term, ...]] = {}
        self._bound: dict[Node, tuple[Axis, ...]] = {}
        self._numbers = itertools.count()

    def store(self, node: Node, output: Buffer) -> Store:
        index = exprs(self._fresh(node.shape))
        return Store(output, flatten(index, node.shape), self._term(node, index))

    def update(self, node: Node, output: Buffer) -> Store:
        update = node.operands[1]
        index = exprs(self._fresh(update.shape))
        position, _ = input_to_output(node, 1).at(index, (), self._resolve)
        return Store(output, flatten(position, node.shape), self._term(update, index))

    def _fresh(self, extents: Iterable[int]) -> tuple[Axis, ...]:
        return tuple(Variable(f"i{next(self._numbers)}", extent) for extent in extents)

    def _resolve(self, source: Node, index: Point, limit: int) -> Expr:
        return runtime(self._term(source, index), (), limit)

    def _term(self, node: Node, index: Point) -> Term:
        whole, position = (node.operands[0], node["index"]) if node.op is Op.GET else (node, 0)
        # Only 0 is in range along an extent of 1, and a value that is out of range is never used.
        index = tuple(expr if extent > 1 else ZERO for expr, extent in zip(index, node.shape, strict=True))
        if (whole, index) not in self._terms:
            if len(self._terms) > MAX_TERMS:
                raise Unsupported("it recomputes too much")
            if sum(expr.size for expr in index) > MAX_ATOMS:
                raise Unsupported("its reshapes make an index too long")
            reduces = whole.op.role is Role.REDUCTION
            self._terms[whole, index] = (
                self._reduce(whole, index) if reduces else (self._element(node, index),)
            )
        return self._terms[whole, index][position]

    def _read(
        self, node: Node, operand: int, index: Point, ranges: Point = (), otherwise: Term | None = None
    ) -> Term:
        """The element of an operand that `node` reads at `index`, or `otherwise` where it reads none."""
        position, constraints = output_to_input(node, operand).at(index, ranges, self._resolve)
        if otherwise is None:
            return self._term(node.operands[operand], position)
        if any(constraint.never for constraint in constraints):
            return otherwise
        return _where(constraints, self._term(node.operands[operand], position), otherwise)

    def _element(self, node: Node, index: Point) -> Term:
        match node.op:
            case Op.PARAMETER:
                return Load(self.inputs[node], flatten(index, node.shape))
            case Op.CONSTANT:
                return Constant(node.dtype, node["value"])
            case Op.IOTA:
                count = index[node["iota_dimension"]]
                integer = DType.S32 if count.high < 1 << 31 else DType.S64
                return convert(Index(count, integer), node.dtype)
            case Op.CONCATENATE:
                parts = (n for n in range(len(node.operands)) if not _misses(node, n, index))
                value = self._read(node, next(parts, 0), index)
                for number in parts:
                    value = self._read(node, number, index, otherwise=value)
                return value
            case Op.PAD:
                return self._read(node, 0, index, otherwise=self._read(node, 1, index))
            case Op.DYNAMIC_UPDATE_SLICE:
                return self._read(node, 1, index, otherwise=self._read(node, 0, index))
        if node.op.role is Role.MOVEMENT:
            return self._read(node, 0, index)
        operands = [self._term(operand, index) for operand in node.operands]
        return apply(node.op, operands, node.dtype, node.attributes.get("direction"))

    def _reduce(self, node: Node, index: Point) -> tuple[Term, ...]:
        if node not in self._bound:
            self._bound[node] = self._fresh(each.extent for each in output_to_input(node, 0).ranges)
        if node.op.contracts:
            return (
                convert(
                    self._combine(node, index, reducers.monoid(Op.ADD, node.dtype.computed_as))[0], node.dtype
                ),
            )
        ops = reducers.monoid_ops(node.regions[0])
        if ops is None:
            return self._combine(node, index, reducers.selection(node))
        results: list[Term] = []
        for position, (op, result) in enumerate(zip(ops, node.types, strict=True)):
            reducer = reducers.monoid(op, result.dtype)
            total = self._combine(node, index, reducer, position)
            initial = convert(self._term(node.operands[len(ops) + position], ()), result.dtype)
            results += total if initial is reducer.identity[0] else reducer([initial], total)
        return tuple(results)

    def _combine(self, node: Node, index: Point, reducer: Reducer, first: int = 0) -> tuple[Term, ...]:
        """Reduce the operands from `first` on, as many as `reducer` takes."""

        def values(ranges: Point) -> tuple[Term, ...]:
            if node.op.contracts:
                dtype = reducer.identity[0].dtype
                zeros = (scalar(0, operand.dtype) for operand in node.operands)
                reads = (self._read(node, side, index, ranges, zero) for side, zero in enumerate(zeros))
                factors = [convert(each, dtype) for each in reads]
                return (apply(Op.MULTIPLY, factors, dtype),)
            padding = (
                self._term(node.operands[len(node.types) + first], ())
                if node.op is Op.REDUCE_WINDOW
                else None
            )
            return tuple(
                convert(self._read(node, first + position, index, ranges, padding), identity.dtype)
                for position, identity in enumerate(reducer.identity)
            )

        bound = self._bound[node]
        if points(bound) <= (_SHORT_WINDOW if _slides(node) else _SHORT_REDUCTION):
            total: tuple[Term, ...] = () if reducer.op else reducer.identity
            for point in itertools.product(*(range(axis.extent) for axis in bound)):
                step = values(tuple(ZERO + each for each in point))
                total = reducer(total, step) if total else step
            return total
        precision = max(node["precision"], key=list(Precision).index) if node.op.contracts else None
        proper = tuple(axis for axis in bound if axis.high)
        reduction = Reduction(proper, values(exprs(bound)), reducer, precision, None)
        return tuple(Result(reduction, position) for position in range(len(reducer.identity)))


def _slides(node: Node) -> bool:
    """Whether it is a window over single channels, which has no operand to reuse as a dot would."""
    return node.op is Op.REDUCE_WINDOW or (
        node.op is Op.CONVOLUTION and output_to_input(node, 0).ranges[-1].extent == 1
    )


def _misses(node: Node, operand: int, index: Point) -> bool:
    return any(constraint.never for constraint in output_to_input(node, operand).at(index)[1])


def _where(constraints: Sequence[Constraint], value: Term, otherwise: Term) -> Term:
    for constraint in constraints:
        value = select(within(constraint), value, otherwise)
    return value
