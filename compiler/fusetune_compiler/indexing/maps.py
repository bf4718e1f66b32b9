"""Indexing maps, and the algebra on them: composition, simplification and inversion."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from fusetune_compiler.indexing.expr import Expr, Quotient, Resolver, Runtime, Variable, runtime
from fusetune_compiler.indexing.interned import Interned
from fusetune_compiler.ir.types import Shape

MAX_ATOMS = 256
"""In an index. Each reshape that does not simplify doubles them, so a long chain must be cut off."""


@dataclass(frozen=True)
class Constraint:
    """`low <= expr <= high`."""

    expr: Expr
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.expr} in [{self.low}, {self.high}]"

    @property
    def always(self) -> bool:
        return self.low <= self.expr.low and self.expr.high <= self.high

    @property
    def never(self) -> bool:
        return max(self.low, self.expr.low) > min(self.high, self.expr.high)

    def substitute(self, values: Mapping[Variable, Expr], resolve: Resolver = runtime) -> "Constraint":
        expr = self.expr.substitute(values, resolve)
        return Constraint(expr - expr.constant, self.low - expr.constant, self.high - expr.constant)


@dataclass(frozen=True, eq=False)
class IndexingMap(metaclass=Interned):
    """Relates an index `dimensions` of one tensor to the indices `results` of another: one for each value
    of `ranges` that meets the `constraints`."""

    dimensions: tuple[Variable, ...]
    ranges: tuple[Variable, ...]
    results: tuple[Expr, ...]
    constraints: tuple[Constraint, ...]

    def __str__(self) -> str:
        ranges = ", ".join(f"{variable} < {variable.extent}" for variable in self.ranges)
        text = f"({', '.join(map(str, self.dimensions))}){f'[{ranges}]' if ranges else ''}"
        text += f" -> ({', '.join(map(str, self.results))})"
        return f"{text} where {', '.join(map(str, self.constraints))}" if self.constraints else text

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Those that the results and constraints mention, in order of appearance."""
        exprs = (*self.results, *(constraint.expr for constraint in self.constraints))
        return tuple(dict.fromkeys(variable for expr in exprs for variable in expr.variables))

    @cached_property
    def is_gathered(self) -> bool:
        """Whether neighbouring elements are each read at a place that only the data tells."""
        atoms = (atom for result in self.results for atom in result.atoms())
        return any(isinstance(atom, Runtime) and atom.expr.variables for atom in atoms)

    @cached_property
    def is_empty(self) -> bool:
        return any(constraint.never for constraint in self.constraints)

    @cached_property
    def points(self) -> int:
        """How many indices a loop nest visits if it hoists this access as far as it can."""
        atoms = {atom for result in self.results for atom, _ in result.terms}
        spans = {
            atom: atom.high + 1
            for atom in atoms
            if len(atom.expr.variables) == 1 and isinstance(atom, Variable | Quotient)
        }
        for constraint in self.constraints:
            if constraint.expr.atom in spans:
                spans[constraint.expr.atom] = min(
                    spans[constraint.expr.atom], max(0, constraint.high - constraint.low + 1)
                )
        by_variable = math.prod(variable.extent for variable in self.variables)
        return min(by_variable, math.prod(spans.values())) if len(spans) == len(atoms) else by_variable

    def at(
        self, index: Sequence[Expr], ranges: Sequence[Expr] = (), resolve: Resolver = runtime
    ) -> tuple[tuple[Expr, ...], tuple[Constraint, ...]]:
        """The results, and the constraints that may fail, for this index and these range values."""
        values = dict(zip((*self.dimensions, *self.ranges), (*index, *ranges), strict=True))
        constraints = (constraint.substitute(values, resolve) for constraint in self.constraints)
        return (
            tuple(result.substitute(values, resolve) for result in self.results),
            tuple(constraint for constraint in constraints if not constraint.always),
        )


def variables(prefix: str, extents: Iterable[int]) -> tuple[Variable, ...]:
    return tuple(Variable(f"{prefix}{number}", extent) for number, extent in enumerate(extents))


def exprs(of: Iterable[Variable]) -> tuple[Expr, ...]:
    return tuple(variable.expr for variable in of)


def inside(index: Sequence[Expr], shape: Sequence[int]) -> list[Constraint]:
    return [Constraint(expr, 0, extent - 1) for expr, extent in zip(index, shape, strict=True)]


def indexing_map(
    shape: Shape, results: Iterable[Expr], ranges: Iterable[Variable] = (), where: Iterable[Constraint] = ()
) -> IndexingMap:
    constraints = dict.fromkeys(each.substitute({}) for each in where if not each.always)
    return IndexingMap(variables("d", shape), tuple(ranges), tuple(results), tuple(constraints))


@lru_cache(4096)
def identity(shape: Shape) -> IndexingMap:
    return indexing_map(shape, exprs(variables("d", shape)))


@lru_cache(1 << 16)
def compose(first: IndexingMap, second: IndexingMap) -> IndexingMap:
    """Follow `first`, then `second`. Past `MAX_ATOMS` it gives all indices within the results' bounds."""
    fresh = variables("t", (variable.extent for variable in second.ranges))
    results, constraints = second.at(first.results, exprs(fresh))
    if sum(result.size for result in results) > MAX_ATOMS:
        anywhere = variables("s", (result.high - result.low + 1 for result in results))
        spread = tuple(each.expr + result.low for each, result in zip(anywhere, results, strict=True))
        return _renamed(IndexingMap(first.dimensions, anywhere, spread, ()))
    # Ranges are not narrowed: a loop over a concatenation goes all the way, whichever part it reads.
    return _renamed(
        IndexingMap(first.dimensions, first.ranges + fresh, results, first.constraints + constraints)
    )


def _renamed(original: IndexingMap, limits: Sequence[Constraint] = ()) -> IndexingMap:
    """Narrow the ranges to `limits`, drop unused ones, and name the rest in order of use."""
    values = {variable: variable.expr for variable in original.ranges}
    used = (variable for variable in original.variables if variable in values)
    ranges: list[Variable] = []
    for variable in used:
        own = [each for each in limits if each.expr.atom is variable]
        low = max([0, *(each.low for each in own)])
        high = min([variable.high, *(each.high for each in own)])
        narrowed = Variable(f"s{len(ranges)}", max(1, high - low + 1))
        values[variable] = narrowed.expr + low
        if narrowed.high:
            ranges.append(narrowed)
    results, constraints = original.at(exprs(original.dimensions), list(values.values()))
    return IndexingMap(original.dimensions, tuple(ranges), results, tuple(dict.fromkeys(constraints)))


def invert(forward: IndexingMap, shape: Shape) -> IndexingMap:
    """The same relation, read from the tensor of `shape` that `forward` leads to.

    Each result is an equation. One that is linear in an unknown is solved for it; the unknowns that are
    left become ranges, and the equations that are left become constraints.
    """
    known = (*forward.dimensions, *forward.ranges)
    unknowns = list(variables("u", (variable.extent for variable in known)))
    solution = list(exprs(unknowns))
    results, initial = forward.at(solution[: len(forward.dimensions)], solution[len(forward.dimensions) :])
    constraints = list(initial)
    equations = list(results)
    for number, target in enumerate(exprs(variables("d", shape))):
        equation = equations[number]
        if isinstance(quotient := (equation - equation.constant).atom, Quotient):
            unknowns.append(Variable(f"u{len(unknowns)}", quotient.divisor))
            target = (target - equation.constant) * quotient.divisor + unknowns[-1].expr
            equation = quotient.dividend
        linear = (unknown for unknown in unknowns[: len(known)] if equation.stride(unknown))
        if (unknown := next(linear, None)) is None:
            constraints.append(Constraint(equation - target, 0, 0))
            continue
        factor = equation.coefficient(unknown)
        multiple = (target - equation + unknown.expr * factor) * (1 if factor > 0 else -1)
        value = {unknown: multiple // abs(factor)}
        constraints = [constraint.substitute(value) for constraint in constraints]
        constraints += [Constraint(multiple % abs(factor), 0, 0), Constraint(value[unknown], 0, unknown.high)]
        equations = [each.substitute(value) for each in equations]
        solution = [each.substitute(value) for each in solution]
    inverse = indexing_map(shape, solution[: len(forward.dimensions)], unknowns, constraints)
    return _renamed(inverse, inverse.constraints)
