"""Rearranges registers."""

from collections.abc import Iterable, Sequence

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import shuffle

_QUICK_LANES = 4
"""Shuffles of 32-bit values are cheapest within groups of this many, or between whole groups."""


def widened(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """`value`, followed by zeros. Arithmetic may branch on spare lanes, so they must be defined."""
    count = value.type.count
    if count == lanes:
        return value
    return shuffle(builder, value, value.type(None), (min(lane, count) for lane in range(lanes)))


def transposed(builder: ir.IRBuilder, rows: Sequence[ir.Value]) -> list[ir.Value]:
    """The columns of a square of registers whose first rows are `rows`, and the others zero. Small squares
    are transposed each in its place, and then change places."""
    width = rows[0].type.count
    group, blank = min(width, _QUICK_LANES), rows[0].type(None)
    square = [*rows, *[blank] * (width - len(rows))]

    def mixed(pairs: Iterable[tuple[ir.Value, ir.Value]], lanes: Sequence[int]) -> list[ir.Value]:
        return [blank if a is blank else shuffle(builder, a, b, lanes) for a, b in pairs]

    def within_groups(rows: list[ir.Value]) -> list[ir.Value]:
        low = [lane // group * group + lane % group // 2 + lane % 2 * width for lane in range(width)]
        for _ in range(group.bit_length() - 1):
            pairs = list(zip(rows[: group // 2], rows[group // 2 :], strict=True))
            halves = mixed(pairs, low), mixed(pairs, [lane + group // 2 for lane in low])
            rows = [row for both in zip(*halves, strict=True) for row in both]
        return rows

    def between_groups(rows: list[ir.Value]) -> list[ir.Value]:
        even = [lane // group * 2 * group + lane % group for lane in range(width)]
        for _ in range(len(rows).bit_length() - 1):
            pairs = list(zip(rows[::2], rows[1::2], strict=True))
            rows = mixed(pairs, even) + mixed(pairs, [lane + group for lane in even])
        return rows

    blocks = (within_groups(square[first : first + group]) for first in range(0, width, group))
    columns = (between_groups(list(each)) for each in zip(*blocks, strict=True))
    return [column for each in zip(*columns, strict=True) for column in each]
