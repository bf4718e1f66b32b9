"""Gives each thread a patch of neighbouring results, so that it computes what they have in common once.

Threads share no registers, so in a tile of single results a stencil loads every element once for each
neighbour, and a stencil of a stencil computes it as often. Written out for a patch, these are equal terms.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fusetune_compiler.indexing.expr import Expr, Variable
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.terms import Access, Axis, Buffer, Load, Reduction, Store, Term, find, rewrite

A = TypeVar("A", bound=Access)

VECTOR_BYTES = 16
ROWS = 8
"""The first choice for a patch."""
_MOST_TERMS = 1 << 14
"""In a patch, before equal ones are shared. More would take Triton too long to compile."""


@dataclass(frozen=True, eq=False)
class Vector(Load):
    """`width` neighbouring elements, of which the first is aligned. Read through `Component` terms."""

    width: int

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Vector(self.buffer, expr, self.width)


@dataclass(frozen=True, eq=False)
class Component(Term):
    vector: Vector
    position: int

    @property
    def dtype(self) -> DType:
        return self.vector.dtype

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.vector,)


@dataclass(frozen=True, eq=False)
class Joined(Term):
    """What a store writes at its offset and at those that follow."""

    components: tuple[Term, ...]

    @property
    def dtype(self) -> DType:
        return self.components[0].dtype

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.components


def shifted_axes(terms: Sequence[Term]) -> set[Axis]:
    """Those along which a buffer is read at several offsets, such that a step leads from one to another."""
    loads = dict.fromkeys(term for term in terms if isinstance(term, Load) and not term.children)
    return {
        axis
        for load in loads
        for axis in load.axes
        if Load(load.buffer, load.offset.substitute({axis: axis.expr + 1})) in loads
    }


def patch_sides(nest: Nest, rows: int) -> dict[Axis, int]:
    """One vector along memory, by at most `rows` across it. Nothing, unless the nest is a stencil."""
    along = nest.stores[0].contiguous
    is_plain = all(store.axes == nest.rows for store in nest.stores) and not find(Reduction, nest.stores)
    if not (rows and along and is_plain and (shifted := shifted_axes(nest.terms))):
        return {}
    narrowest = min(
        term.dtype.bytes for term in nest.terms if isinstance(term, Access) and along in term.axes
    )
    sides = {along: math.gcd(along.extent, VECTOR_BYTES // narrowest)}
    rows = min(rows, _MOST_TERMS // len(nest.terms) // sides[along])
    across = [axis for axis in nest.axes if axis in shifted - {along}]
    for left, axis in zip(range(len(across), 0, -1), across, strict=True):
        longest = max(round(rows ** (1 / left)), 1)
        sides[axis] = max(size for size in range(1, longest + 1) if axis.extent % size == 0)
        rows //= sides[axis]
    return {axis: sides[axis] for axis in nest.axes if sides.get(axis, 1) > 1}


def in_patches(nest: Nest, sides: dict[Axis, int]) -> Nest:
    """`nest` over axes that count patches."""
    counts = {axis: Variable(f"{axis}_patch", axis.extent // size) for axis, size in sides.items()}
    stores: list[Store] = []
    for point in itertools.product(*map(range, sides.values())):
        values = {axis: counts[axis].expr * sides[axis] + at for axis, at in zip(sides, point, strict=True)}
        stores += rewrite(nest.stores, values=values)
    vectors = _joined(_with_vector_loads(stores))
    return Nest(vectors, frozenset().union(*(store.axes for store in vectors)))


def _with_vector_loads(stores: Sequence[Store]) -> tuple[Store, ...]:
    components: dict[Term, Term] = {
        load: Component(Vector(buffer, first, width), load.offset.constant - first.constant)
        for (buffer, first, width), loads in _by_vector(find(Load, stores)).items()
        for load in loads
        if len(loads) > 1 and not load.children
    }
    return rewrite(stores, replacements=components)


def _joined(stores: Sequence[Store]) -> tuple[Store, ...]:
    joined: list[Store] = []
    for (buffer, first, width), group in _by_vector(stores).items():
        values = tuple(store.value for store in sorted(group, key=lambda store: store.offset.constant))
        joined += [Store(buffer, first, Joined(values))] if len(group) == width > 1 else group
    return tuple(joined)


def _by_vector(accesses: Sequence[A]) -> dict[tuple[Buffer, Expr, int], list[A]]:
    """By the buffer, first offset and width of the widest aligned vector that each is sure to lie in."""
    groups = defaultdict(list)
    for access in accesses:
        offset, tensor = access.offset, access.buffer.type
        width = math.gcd(VECTOR_BYTES // tensor.dtype.bytes, tensor.size, *(f for _, f in offset.terms))
        groups[access.buffer, offset - offset.constant % width, width].append(access)
    return groups
