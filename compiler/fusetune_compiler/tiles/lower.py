"""Lowers a formula to a tile program. Back ends choose grids and tilings; the loops follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.tiles.division import divide
from fusetune_compiler.tiles.formula import Formula
from fusetune_compiler.tiles.nests import Nest, Policy
from fusetune_compiler.tiles.program import (
    Accumulate,
    Close,
    Grid,
    Launch,
    Let,
    Loop,
    Open,
    Part,
    Program,
    Routine,
    Statement,
    Sweep,
    Tiling,
    statements,
)
from fusetune_compiler.tiles.recursion import deep_recursion
from fusetune_compiler.tiles.terms import Axes, Axis, Buffer, Load, Reduction, Result, Store, Term

Task = Store | Reduction


@deep_recursion()
def lower(formula: Formula, policy: Policy, schedule: Callable[[Nest, float], Routine]) -> Program:
    """`schedule` is given each distinct nest, with its share of its launch's work."""
    schedule = cache(schedule)
    launches = [
        Launch(tuple(Part(schedule(nest, share), buffers) for nest, buffers, share in nests))
        for nests in _divided(formula.stores, policy)
    ]
    program = Program(formula.inputs, formula.outputs, tuple(launches), formula.updates)
    for each in (each for part in program.parts for each in part.routine.sweeps):
        for statement, loops in statements(each.body):
            if isinstance(statement, Open) and any(loop.axis in statement.reduction.bound for loop in loops):
                raise Unsupported("a reduction would start inside a loop over its own axis")
    return program


@lru_cache(8)
def _divided(stores: tuple[Store, ...], policy: Policy) -> list[list[tuple[Nest, tuple[Buffer, ...], float]]]:
    """Most candidates of a search share their policy, and so this work."""
    launches = [(nests, sum(nest.work for nest in nests)) for nests in divide(stores, policy)]
    return [[(*nest.canonical(), nest.work / total) for nest in nests] for nests, total in launches]


def sweep(stores: Sequence[Store], grid: Grid, tiling: Tiling) -> Sweep:
    """Loops that perform `stores`. Each term is computed as far out as its axes allow, and all that is ready
    to run along an axis shares one loop over it.

    A store may build on what it overwrites, once for each position along the axes that its offset lacks.
    """
    running = {
        store: old for store in stores if (old := Load(store.buffer, store.offset)) in store.value.children
    }
    assert all(
        tiling.tile.get(axis, 1) == 1 for store, old in running.items() for axis in store.axes - old.axes
    )
    looped = [axis for axis, size in tiling.tile.items() if size < grid.span(axis)]
    top = _Scope(None, frozenset(looped), looped, frozenset(running.values()))
    top.perform(stores)
    return Sweep(tiling, tuple(top.body))


@dataclass
class _Scope:
    """The body of one loop, while it is being written."""

    outer: "_Scope | None"
    unknown: Axes
    """The axes whose loops have not been entered."""
    order: list[Axis]
    changing: frozenset[Term]
    """Loads of what these loops store. They stay where they are used."""
    body: list[Statement] = field(default_factory=list)
    defined: set[Term] = field(default_factory=set)

    def perform(self, tasks: Sequence[Task]) -> None:
        """Do the stores, and accumulate into the reductions, which an outer scope has opened."""
        needed = self._undefined([child for task in tasks for child in task.children])
        own = [term for term in needed if isinstance(term, Reduction) and self.unknown.isdisjoint(term.axes)]
        waits = {task: set(own).intersection(self._undefined(task.children)) for task in (*own, *tasks)}
        while waits:
            groups: dict[Axis | None, list[Task]] = {}
            for task in [task for task, first in waits.items() if first <= self.defined]:
                axes = task.axes.union(task.bound if isinstance(task, Reduction) else ()) & self.unknown
                groups.setdefault(next((axis for axis in self.order if axis in axes), None), []).append(task)
                del waits[task]
            for axis, group in groups.items():
                opened = [reduction for reduction in own if reduction in group]
                self.body += map(Open, opened)
                self._loop(axis, group) if axis else self._finish(group)
                self.body += map(Close, opened)
                self.defined.update(opened)

    def _loop(self, axis: Axis, tasks: list[Task]) -> None:
        inner = _Scope(self, self.unknown - {axis}, self.order, self.changing)
        inner.perform(tasks)
        self.body.append(Loop(axis, tuple(inner.body)))

    def _finish(self, tasks: list[Task]) -> None:
        for term in self._undefined([child for task in tasks for child in task.children]):
            home = self
            while home.outer and home.outer.unknown.isdisjoint(term.axes) and term not in self.changing:
                home = home.outer
            home.defined.add(term)
            if not isinstance(term, Result):
                home.body.append(Let(term, term))
        self.body += (Accumulate(task) if isinstance(task, Reduction) else task for task in tasks)

    def _knows(self, term: Term) -> bool:
        return term in self.defined or (self.outer is not None and self.outer._knows(term))

    def _undefined(self, roots: Sequence[Term]) -> list[Term]:
        def missing(terms: Sequence[Term]) -> list[Term]:
            return [term for term in terms if not self._knows(term)]

        return postorder(missing(roots), lambda term: missing(term.children))
