"""Triton source while it is being written, and the values that it names."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fusetune_compiler.ir.types import DType, Kind
from fusetune_compiler.tiles.terms import Axis

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
HALVES = (DType.BF16, DType.F16)


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.PRED else f"tl.{dtype.numpy.name}"


def in_memory(dtype: DType) -> DType:
    return DType.U8 if dtype is DType.PRED else dtype


def integer_like(dtype: DType, kind: Kind) -> DType:
    return next(each for each in DType if each.kind is kind and each.bytes == dtype.bytes)


def filled(shape: Sequence[int], value: float, dtype: DType) -> str:
    if value == 0 and math.copysign(1, value) < 0:  # Triton takes -0.0 for 0.
        bits = filled(shape, 1 << 8 * dtype.bytes - 1, integer_like(dtype, Kind.UNSIGNED))
        return f"{bits}.to({type_name(dtype)}, bitcast=True)"
    number = repr(value) if math.isfinite(value) else f'float("{value}")'
    return f"tl.full({list(shape)}, {number}, {type_name(dtype)})"


@dataclass(frozen=True)
class Value:
    """A tile. It has a dimension only for the axes along which it varies."""

    text: str
    """An expression that binds as tightly as a name."""
    axes: tuple[Axis, ...]
    held: DType
    """The type of its registers. A bf16 or f16 term is held in f32, unless it has just been rounded."""

    def to(self, dtype: DType) -> "Value":
        return self if dtype is self.held else Value(f"{self.text}.to({type_name(dtype)})", self.axes, dtype)

    @property
    def wide(self) -> "Value":
        return self.to(self.held.computed_as)

    def along(self, axes: Sequence[Axis]) -> str:
        """With a dimension for each of `axes`, so that it broadcasts."""
        if not self.axes or len(self.axes) == len(axes):
            return self.text
        return f"{self.text}[{', '.join(':' if axis in self.axes else 'None' for axis in axes)}]"


class Function:
    """The text of one `triton.jit` function."""

    def __init__(self, name: str, parameters: Sequence[str]) -> None:
        self._lines = ["@triton.jit", f"def {name}({', '.join(parameters)}):"]
        self._numbers = itertools.count()
        self._names: ChainMap[str, str] = ChainMap()

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def line(self, text: str) -> None:
        self._lines.append("    " * len(self._names.maps) + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    def variable(self, expression: str, stem: str = "v") -> str:
        """A new name, which may be assigned to again."""
        name = self.fresh(stem)
        self.line(f"{name} = {expression}")
        return name

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def let(self, expression: str) -> str:
        """A name for `expression`, which is written once in a scope."""
        if expression.isidentifier():
            return expression
        if expression not in self._names:
            self._names[expression] = self.variable(expression)
        return self._names[expression]
