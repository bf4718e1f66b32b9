"""Terms: a fusion written element by element.

A term is a scalar function of some axes. Data movement has dissolved into the offsets of its loads, and a
broadcast is just an axis that a term does not mention. Terms are interned, so equal work is shared.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from fusetune_compiler.indexing.expr import ZERO, Expr, Remainder, Runtime, Variable, runtime
from fusetune_compiler.indexing.interned import Interned
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.ir.ops import Direction, Op, Precision
from fusetune_compiler.ir.types import DType, TensorType

Axis = Variable
Axes = frozenset[Axis]


class Memory(Enum):
    INPUT = "input"
    OUTPUT = "output"
    SCRATCH = "scratch"
    """Written by one launch and read by later ones."""
    LOCAL = "local"
    """Private to one program."""


@dataclass(frozen=True, eq=False)
class Buffer(metaclass=Interned):
    memory: Memory
    number: int
    type: TensorType

    def __str__(self) -> str:
        return f"{self.memory.value}{self.number}"


@dataclass(frozen=True, eq=False)
class Block(metaclass=Interned):
    """An axis cut into pieces of `size`, one for each program. The last piece may be shorter."""

    axis: Axis
    size: int

    @cached_property
    def index(self) -> Axis:
        """Which piece this program has."""
        return Variable(f"{self.axis.name}_block", -(-self.axis.extent // self.size))


@dataclass(frozen=True, eq=False)
class Term(metaclass=Interned):
    def __post_init__(self) -> None:
        _ = self.axes, self.dtype  # Operands have theirs by now, so this never recurses.

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def operands(self) -> tuple["Term", ...]:
        return ()

    @property
    def expr(self) -> Expr:
        """The index expression that this term evaluates, if any."""
        return ZERO

    @cached_property
    def children(self) -> tuple["Term", ...]:
        return (*self.operands, *(atom.source for atom in self.expr.atoms() if isinstance(atom, Runtime)))

    @cached_property
    def axes(self) -> Axes:
        """The axes that the value depends on."""
        return frozenset(self.expr.variables).union(*(child.axes for child in self.children))

    def rebuilt(self, operands: tuple["Term", ...], expr: Expr) -> "Term":
        return self


@dataclass(frozen=True, eq=False)
class Constant(Term):
    element: DType
    bits: bytes

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.element.numpy).item()


@dataclass(frozen=True, eq=False)
class Index(Term):
    """An index as an integer value."""

    index: Expr
    element: DType

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def expr(self) -> Expr:
        return self.index

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Index(expr, self.element)


@dataclass(frozen=True, eq=False)
class Within(Term):
    """Whether a constraint on the axes holds."""

    constraint: Constraint

    @property
    def dtype(self) -> DType:
        return DType.PRED

    @property
    def expr(self) -> Expr:
        return self.constraint.expr

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return within(Constraint(expr, self.constraint.low, self.constraint.high))


@dataclass(frozen=True, eq=False)
class Access(Term):
    buffer: Buffer
    offset: Expr

    @cached_property
    def dtype(self) -> DType:
        return self.buffer.type.dtype

    @property
    def expr(self) -> Expr:
        return self.offset

    def is_indirect(self, axis: Axis) -> bool:
        """Whether `axis` moves it by way of a value known only at run time."""
        return any(axis in source.axes for source in self.children[len(self.operands) :])

    @cached_property
    def contiguous(self) -> Axis | None:
        """The axis along which neighbours are neighbours in memory, for a few elements at least."""
        for atom, factor in self.offset.terms:
            run = atom.dividend if isinstance(atom, Remainder) else atom.expr
            for axis in run.variables:
                if abs(factor * run.coefficient(axis)) == 1:
                    return axis
        return None


@dataclass(frozen=True, eq=False)
class Load(Access):
    """The offset may lie outside the buffer, under a select that discards the value. Such a load must not
    touch memory."""

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Load(self.buffer, expr)


@dataclass(frozen=True, eq=False)
class Store(Access):
    """Writes `value` at every point of its axes."""

    value: Term

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.value,)

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Store(self.buffer, expr, operands[0])


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """An elementwise op."""

    op: Op
    arguments: tuple[Term, ...]
    element: DType
    direction: Direction | None

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.arguments

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        if self.op is Op.BITCAST_CONVERT:  # A 16-bit float that has been through scratch comes back wider.
            operands = (convert(operands[0], self.arguments[0].dtype),)
        return apply(self.op, operands, self.element, self.direction)


@dataclass(frozen=True, eq=False)
class Argument(Term):
    """A parameter of a reducer: first one side's values, then the other's."""

    position: int
    element: DType

    @property
    def dtype(self) -> DType:
        return self.element


@dataclass(frozen=True)
class Reducer:
    """An associative and commutative way to combine two tuples of values."""

    identity: tuple[Constant, ...]
    results: tuple[Term, ...]

    @property
    def op(self) -> Op | None:
        """The one op that this reducer is, if it is that simple."""
        return self.results[0].op if len(self.results) == 1 and isinstance(self.results[0], Apply) else None

    def __call__(self, left: Sequence[Term], right: Sequence[Term]) -> tuple[Term, ...]:
        given = (*left, *right)
        return rewrite(
            self.results, lambda term: given[term.position] if isinstance(term, Argument) else term
        )


@dataclass(frozen=True, eq=False)
class Reduction(Term):
    """Combines `values` over the axes `bound`. Read through `Result` terms."""

    bound: tuple[Axis, ...]
    values: tuple[Term, ...]
    reducer: Reducer
    precision: Precision | None
    """Set for a dot, whose one value is a product."""
    block: Block | None
    """Set for a partial reduction, which covers only its program's piece of one bound axis."""

    @cached_property
    def dtype(self) -> DType:
        return self.values[0].dtype

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.values

    @cached_property
    def axes(self) -> Axes:
        inner = frozenset().union(*(value.axes for value in self.values))
        return inner.difference(self.bound).union([self.block.index] if self.block else [])

    @property
    def factors(self) -> tuple[Term, ...]:
        """The two sides of a dot; nothing for any other reduction."""
        product = self.values[0]
        return product.operands if self.precision and isinstance(product, Apply) else ()

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Reduction(self.bound, operands, self.reducer, self.precision, self.block)


@dataclass(frozen=True, eq=False)
class Result(Term):
    reduction: Reduction
    position: int

    @cached_property
    def dtype(self) -> DType:
        return self.reduction.values[self.position].dtype

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.reduction,)

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        assert isinstance(operands[0], Reduction)
        return Result(operands[0], self.position)


T = TypeVar("T", bound=Term)


def points(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def scalar(value: float, dtype: DType) -> Constant:
    return Constant(dtype, np.asarray(value, dtype.numpy).tobytes())


def within(constraint: Constraint) -> Term:
    if constraint.always or constraint.never:
        return scalar(constraint.always, DType.PRED)
    return Within(constraint.substitute({}))


def convert(term: Term, dtype: DType) -> Term:
    return term if term.dtype is dtype else apply(Op.CONVERT, (term,), dtype)


def select(condition: Term, chosen: Term, otherwise: Term) -> Term:
    return apply(Op.SELECT, (condition, chosen, otherwise), chosen.dtype)


def apply(op: Op, operands: Sequence[Term], dtype: DType, direction: Direction | None = None) -> Term:
    """An elementwise op. Arithmetic on indices stays symbolic, so that masks can be reasoned about."""
    if op is Op.SELECT and isinstance(operands[0], Constant):
        return operands[1 if operands[0].value else 2]
    if op is Op.SELECT and tuple(operands[1:]) == (scalar(True, DType.PRED), scalar(False, DType.PRED)):
        return operands[0]
    if (
        op is Op.AND
        and dtype is DType.PRED
        and (known := [each for each in operands if isinstance(each, Constant)])
    ):
        return operands[operands[0] is known[0]] if known[0].value else known[0]
    if any(isinstance(term, Index) for term in operands):
        indices = [index for term in operands if (index := _as_index(term))]
        if len(indices) == len(operands) and (folded := _on_indices(op, indices, dtype, direction)):
            return folded
    return Apply(op, tuple(operands), dtype, direction)


def _as_index(term: Term) -> Expr | None:
    if isinstance(term, Constant) and term.dtype.is_integer and abs(term.value) < 1 << 31:
        return ZERO + int(term.value)
    return term.index if isinstance(term, Index) and _holds(term.dtype, term.index) else None


def _holds(dtype: DType, index: Expr) -> bool:
    return (
        dtype.is_integer and np.iinfo(dtype.numpy).min <= index.low <= index.high <= np.iinfo(dtype.numpy).max
    )


def _on_indices(op: Op, indices: list[Expr], dtype: DType, direction: Direction | None) -> Term | None:
    if op is Op.COMPARE and direction and direction is not Direction.NE:
        gap = indices[0] - indices[1]
        low = {Direction.EQ: 0, Direction.GE: 0, Direction.GT: 1}.get(direction, gap.low)
        high = {Direction.EQ: 0, Direction.LE: 0, Direction.LT: -1}.get(direction, gap.high)
        return within(Constraint(gap, low, high))
    if op not in (Op.ADD, Op.SUBTRACT, Op.CONVERT):
        return None
    index = indices[0] if op is Op.CONVERT else indices[0] + indices[1] * (1 if op is Op.ADD else -1)
    return Index(index, dtype) if _holds(dtype, index) else None


def is_op(term: Term, op: Op) -> bool:
    return isinstance(term, Apply) and term.op is op


def walk(roots: Iterable[Term], until: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """Every term that `roots` need, each after its children, but not inside those that `until` picks."""
    return postorder(roots, lambda term: () if until(term) else term.children)


def following(sources: Iterable[Term], terms: Iterable[Term]) -> set[Term]:
    """`sources`, and those of `terms` that need them. `terms` come each after its children."""
    found = set(sources)
    for term in terms:
        if not found.isdisjoint(term.children):
            found.add(term)
    return found


def find(kind: type[T], roots: Iterable[Term]) -> list[T]:
    return [term for term in walk(roots) if isinstance(term, kind)]


def find_dots(roots: Iterable[Term]) -> list[Reduction]:
    return [reduction for reduction in find(Reduction, roots) if reduction.factors]


def outermost(reductions: Sequence[Reduction]) -> list[Reduction]:
    """Those that none of the others needs."""
    nested = set(walk(value for reduction in reductions for value in reduction.values))
    return [reduction for reduction in reductions if reduction not in nested]


def outermost_dots(roots: Sequence[Term]) -> list[Reduction]:
    return outermost(find_dots(roots))


def rewrite(
    roots: Sequence[T],
    rule: Callable[[Term], Term] = lambda term: term,
    replacements: Mapping[Term, Term] = {},
    values: Mapping[Axis, Expr] = {},
) -> tuple[T, ...]:
    """Rebuild `roots` from the leaves up: with `replacements` made, `values` in the place of axes, and
    `rule` applied to each rebuilt term. The last two never apply inside a replacement."""
    new = dict(replacements)

    def resolve(source: Term, index: tuple[Expr, ...], limit: int) -> Expr:
        return runtime(new[source], index, limit)

    for term in walk(roots, until=replacements.__contains__):
        if term not in replacements:
            same = values.keys().isdisjoint(term.axes) and all(new[child] is child for child in term.children)
            operands = tuple(new[operand] for operand in term.operands)
            new[term] = rule(term if same else term.rebuilt(operands, term.expr.substitute(values, resolve)))
    return tuple(cast(T, new[root]) for root in roots)


def at(term: Term, axis: Axis, position: Expr, replacements: Mapping[Term, Term] = {}) -> Term:
    """`term` at another position along `axis`. Reductions that do not depend on the axis stay as they are,
    although they may run over it."""
    settled: dict[Term, Term] = {each: each for each in find(Result, [term]) if axis not in each.axes}
    return rewrite([term], replacements=settled | dict(replacements), values={axis: position})[0]
