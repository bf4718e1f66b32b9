"""Reductions in registers."""

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from fusetune_compiler.cpu.flow import stack
from fusetune_compiler.cpu.indices import Lanes, vector_of
from fusetune_compiler.cpu.math import Arithmetic
from fusetune_compiler.cpu.math.primitives import I1, I32, register_type, shaped, shuffle
from fusetune_compiler.tiles.terms import Apply, Argument, Reducer, Term, walk

Values = tuple[ir.Value, ...]
"""One register for each value of a variadic reduction."""


@dataclass(frozen=True)
class Combiner:
    """A reducer on registers of `width` lanes, or on scalars."""

    builder: ir.IRBuilder
    arithmetic: Arithmetic
    reducer: Reducer
    width: int | None

    @property
    def identity(self) -> Values:
        return tuple(
            self.arithmetic.constant(each.value, each.dtype, self.width) for each in self.reducer.identity
        )

    def pair(self, left: Values, right: Values) -> Values:
        values: dict[Term, ir.Value] = {}
        for term in walk(self.reducer.results):
            if isinstance(term, Argument):
                values[term] = (*left, *right)[term.position]
            else:
                assert isinstance(term, Apply)
                operands, dtypes = zip(*((values[each], each.dtype) for each in term.arguments), strict=True)
                values[term] = self.arithmetic.apply(term.op, operands, dtypes, term.dtype, term.direction)
        return tuple(values[result] for result in self.reducer.results)

    def tree(self, items: Sequence[Values]) -> Values:
        half = len(items) // 2
        return self.pair(self.tree(items[:half]), self.tree(items[half:])) if half else items[0]

    def masked(self, values: Values, lanes: Lanes, neutral: Values) -> Values:
        if lanes.active == lanes.width:
            return values
        mask = vector_of(I1, [lane < lanes.active for lane in range(lanes.width)])
        return tuple(self.builder.select(mask, *pair) for pair in zip(values, neutral, strict=True))

    def across_lanes(self, values: Values) -> Values:
        """Scalars. Registers keep their width, so that the reducer's code is the same at every step."""
        assert self.width
        for step in range(1, self.width.bit_length()):
            partners = [lane ^ (self.width >> step) for lane in range(self.width)]
            values = self.pair(values, tuple(shuffle(self.builder, each, each, partners) for each in values))
        return tuple(self.builder.extract_element(each, I32(0)) for each in values)


class Accumulator:
    """A running value. It lives on the stack until LLVM turns it into loop-carried registers."""

    def __init__(self, combiner: Combiner, *, chunked: bool = False) -> None:
        self._combiner = combiner
        self._types = [
            shaped(register_type(each.dtype), combiner.width) for each in combiner.reducer.identity
        ]
        self._slots = [stack(combiner.builder, each) for each in self._types]
        self.set(combiner.identity)
        self._earlier = Accumulator(combiner) if chunked else None

    def get(self) -> Values:
        return tuple(
            self._combiner.builder.load(slot, typ=typ)
            for slot, typ in zip(self._slots, self._types, strict=True)
        )

    def add(self, values: Values) -> None:
        self.set(self._combiner.pair(self.get(), values))

    def set(self, values: Values) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            self._combiner.builder.store(value, slot)

    def end_chunk(self) -> None:
        assert self._earlier
        self._earlier.add(self.get())
        self.set(self._combiner.identity)

    def total(self) -> Values:
        return (self._earlier or self).get()
