"""An MLIR op on its way to becoming nodes."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.mlir import ir

from fusetune_compiler.ir.build import results_of
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import TensorType


@dataclass(frozen=True, slots=True)
class Instruction:
    """Its operands, types and regions are already ours. Its attributes are still MLIR's."""

    mlir: str
    attributes: Any
    operands: tuple[Node, ...]
    types: tuple[TensorType, ...]
    name: str
    regions: tuple[Graph, ...] = ()
    captures: int = 0

    def to(self, op: Op, /, **attributes: Hashable) -> Sequence[Node]:
        result = self.types[0] if len(self.types) == 1 else self.types
        return results_of(Node(op, self.operands, result, attributes, self.regions, self.captures, self.name))

    def integers(self, key: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        if key not in self.attributes:
            return default
        attribute = self.attributes[key]
        if isinstance(attribute, ir.DenseIntElementsAttr):
            return tuple(attribute[index] for index in range(len(attribute)))
        return tuple(attribute)

    def number(self, key: str) -> int | tuple[int, ...]:
        """An attribute that is one integer, or a list of them."""
        attribute = self.attributes[key]
        return attribute.value if isinstance(attribute, ir.IntegerAttr) else self.integers(key)

    def word(self, key: str) -> str:
        """The member that an enum attribute names, or nothing."""
        return re.findall(r"\w+", str(self.attributes[key]))[-1] if key in self.attributes else ""
