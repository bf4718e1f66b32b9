"""Divides a formula into launches, and a launch into nests."""

from collections import Counter
from collections.abc import Sequence

from fusetune_compiler.tiles.nests import Nest, Policy, nest_of, suffices
from fusetune_compiler.tiles.spilling import Spiller
from fusetune_compiler.tiles.terms import Load, Reduction, Store, find, find_dots, points

_DEEP = 32
"""The products from which a dot's result is loaded sooner than computed again."""


def divide(stores: Sequence[Store], policy: Policy) -> list[list[Nest]]:
    """The nests of each launch."""
    roots, spiller = tuple(stores), Spiller(stores, policy)
    while True:
        roots = spiller.run(roots)
        launches = _launches(roots, policy)
        uses = Counter(dot for nests in launches for nest in nests for dot in find_dots(nest.stores))
        repeated = [dot for dot, count in uses.items() if count > 1 and points(dot.bound) >= _DEEP]
        if not (spilled := [dot for dot in repeated if spiller.fits(dot)]):
            return launches
        roots = spiller.move(roots, {spilled[-1]: None})


def _launches(roots: Sequence[Store], policy: Policy) -> list[list[Nest]]:
    writers = {root.buffer: root for root in roots}
    levels: dict[Store, int] = {}

    def level(root: Store) -> int:
        if root not in levels:
            sources = (writers[load.buffer] for load in find(Load, [root]) if load.buffer in writers)
            levels[root] = max((level(source) + 1 for source in sources), default=0)
        return levels[root]

    launches: list[list[Nest]] = [[] for _ in range(max(map(level, roots)) + 1)]
    for root in roots:
        _join(launches[levels[root]], nest_of(root, policy)[0], policy)
    return launches


def _join(nests: list[Nest], new: Nest, policy: Policy) -> None:
    """Add `new` to a nest with which it shares a good part of its memory traffic or work, if there is one."""
    size = max(new.footprints.values())
    large = [key for key, footprint in new.footprints.items() if footprint * 8 >= size]
    for position, nest in enumerate(nests):
        if not any(key in nest.footprints for key in large):
            continue
        rows, splits = nest.rows & new.rows, {nest.split, new.split} - {None}
        if len(splits) > 1 or any(split and split.axis not in rows for split in splits):
            continue
        # A dot that loses an axis of its grid has every program read all of one operand.
        own = set(nest.terms).symmetric_difference(new.terms)
        if any(isinstance(term, Reduction) and term.factors for term in own) and nest.rows != new.rows:
            continue
        if all(suffices(rows, each.rows, each.stores, policy) for each in (nest, new)):
            nests[position] = Nest(nest.stores + new.stores, rows, nest.split or new.split)
            return
    nests.append(new)
