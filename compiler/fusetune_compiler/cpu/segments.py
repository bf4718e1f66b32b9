"""Cuts a loop into segments that each get code of their own: within one, tiles have a known length, and the
bounds decide the conditions that pads and concatenations put on the axis."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fusetune_compiler.tiles.program import Let, Statement, statements
from fusetune_compiler.tiles.terms import Axis, Within

_MOST = 4


@dataclass(frozen=True)
class Segment:
    first: int
    count: int
    """In tiles, as `first` is."""
    length: int
    """Of each tile."""


def segments(axis: Axis, tile: int, body: Sequence[Statement], *, specialise: bool) -> list[Segment]:
    full, tail = divmod(axis.extent, tile)
    edges = _edges(axis, body) if specialise else set()
    cuts = {cut for edge in edges for cut in (edge // tile, -(-edge // tile)) if 0 < cut < full}
    spans = list(itertools.pairwise(sorted({0, full, *cuts})))
    if len(spans) > _MOST:
        longest = max(spans, key=lambda span: span[1] - span[0])
        spans = list(itertools.pairwise(sorted({0, full, *longest})))
    pieces = [Segment(start, stop - start, tile) for start, stop in spans]
    return [*pieces, Segment(full, 1, tail)] if tail else pieces


def _edges(axis: Axis, body: Sequence[Statement]) -> set[int]:
    """The positions at which a condition on `axis` alone changes."""
    edges: set[int] = set()
    for statement, _ in statements(body):
        if isinstance(statement, Let) and isinstance(condition := statement.definition, Within):
            low, high = condition.constraint.low, condition.constraint.high
            if condition.expr is axis.expr:
                edges |= {low, high + 1}
            elif condition.expr is axis.expr * -1:
                edges |= {-high, 1 - low}
    return edges
