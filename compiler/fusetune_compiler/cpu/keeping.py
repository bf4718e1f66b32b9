"""Keeps a costly value, such as a softmax's exponentials, from one loop over a row to the next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fusetune_compiler.cpu.locals import Locals
from fusetune_compiler.cpu.tiling import unit_cost
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.tiles.program import Accumulate, Close, Let, Loop, Open, Statement, Sweep, statements
from fusetune_compiler.tiles.terms import Axis, Load, Reduction, Result, Store, Term, walk

Path = tuple[Loop, ...]
Homes = Mapping[Term, Sequence[Path]]
_REDUCTION_COST = 1 << 10


def keep(sweep: Sweep, least_cost: int, buffers: Locals) -> Sweep:
    """Where a later loop computes a term again at `least_cost` or more, store it the first time and load it
    from then on."""
    homes: dict[Term, list[Path]] = defaultdict(list)
    for statement, path in statements(sweep.body):
        for term in _defined_by(statement):
            homes[term].append(path)
    copies: dict[Term, Store] = {}
    for term in _worth_keeping(sweep, homes, least_cost):
        paths = homes[term]
        around_all = frozenset(loop.axis for loop in paths[0] if all(loop in path for path in paths))
        copies[term] = buffers.hold(term, sweep.tiling, around_all)

    def rebuilt(body: Sequence[Statement], path: Path) -> Iterator[Statement]:
        for statement in body:
            yield (
                Loop(statement.axis, tuple(rebuilt(statement.body, (*path, statement))))
                if isinstance(statement, Loop)
                else statement
            )
            for term in _defined_by(statement):
                if copy := copies.get(term):
                    yield copy if path == homes[term][0] else Let(term, Load(copy.buffer, copy.offset))

    return Sweep(sweep.tiling, _without_dead(tuple(rebuilt(sweep.body, ())), set())) if copies else sweep


def _defined_by(statement: Statement) -> list[Term]:
    if isinstance(statement, Close):
        return [Result(statement.reduction, position) for position in range(len(statement.reduction.values))]
    return [statement.term] if isinstance(statement, Let) else []


def _worth_keeping(sweep: Sweep, homes: Homes, least_cost: int) -> list[Term]:
    kept: dict[Term, None] = {}
    lane: Axis | None = sweep.tiling.lane

    def cost(term: Term) -> int:
        again = postorder(
            [term], lambda each: [c for c in each.children if len(homes[c]) > 1 and c not in kept]
        )
        return sum(_REDUCTION_COST if isinstance(each, Result) else unit_cost(each, lane) for each in again)

    for statement, path in statements(sweep.body):

        def reloaded(term: Term, path: Path = path) -> bool:
            computed_before = len(homes[term]) > 1 and path[: len(homes[term][0])] != homes[term][0]
            return computed_before and (term in kept or cost(term) >= least_cost)

        if isinstance(statement, Store | Accumulate):
            effect = statement if isinstance(statement, Store) else statement.reduction
            # A reduction that is opened a second time will be reloaded, so its operands need no keeping.
            if isinstance(effect, Store) or not reloaded(Result(effect, 0)):
                needed = walk(
                    effect.children, until=lambda term: isinstance(term, Reduction) or reloaded(term)
                )
                kept.update(dict.fromkeys([term for term in needed if reloaded(term)]))
    return list(kept)


def _without_dead(body: Sequence[Statement], live: set[Term]) -> tuple[Statement, ...]:
    """Walks backwards, with `live` holding the terms that are used further on and not yet defined."""
    remaining: list[Statement] = []
    for statement in reversed(body):
        match statement:
            case Loop(axis, inner):
                # What is used after a loop is defined outside it. Accumulators alone reach in.
                within: set[Term] = {term for term in live if isinstance(term, Reduction)}
                statement = Loop(axis, _without_dead(inner, within))
                needed = bool(statement.body)
                live |= within
            case Let(term, definition):
                if needed := term in live:
                    live.remove(term)
                    live.update(definition.children)
            case Store():
                needed = True
                live.update(statement.children)
            case Close(reduction):
                if needed := not live.isdisjoint(_defined_by(statement)):
                    live.difference_update(_defined_by(statement))
                    live.add(reduction)
            case Accumulate(reduction):
                if needed := reduction in live:
                    live.update(reduction.children)
            case Open(reduction):
                needed = reduction in live
                live.discard(reduction)
        if needed:
            remaining.append(statement)
    return tuple(reversed(remaining))
