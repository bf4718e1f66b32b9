"""Arithmetic on scalar constants."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from fusetune_compiler.ir.graph import Node, constant, literal
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, Kind

_ARITHMETIC: dict[Op | Direction, Callable[..., Any]] = {
    Op.ABS: abs,
    Op.ADD: operator.add,
    Op.CONVERT: lambda number: number,
    Op.MULTIPLY: operator.mul,
    Op.NEGATE: operator.neg,
    Op.SUBTRACT: operator.sub,
    **{direction: getattr(operator, direction.name.lower()) for direction in Direction},
}


def fold(node: Node) -> Node | None:
    """Only where nothing is rounded, so that the answer is the same at any precision."""
    function = _ARITHMETIC.get(node.attributes.get("direction", node.op))
    if function is None or node.shape or any(each.op is not Op.CONSTANT for each in node.operands):
        return None
    if Kind.OTHER in (node.dtype.kind, node.operands[0].dtype.kind):
        return None
    numbers = [literal(each).item() for each in node.operands]
    result = function(*numbers)
    if all(_holds(node.operands[0].dtype, number) for number in numbers) and _holds(node.dtype, result):
        return replace(constant(result, node.dtype), name=node.name)
    return None


def _holds(dtype: DType, number: float) -> bool:
    """Whether `dtype` has exactly that number. NaN does not count, nor denormals, which XLA flushes."""
    if not dtype.is_float:
        low, high = (0, 1) if dtype is DType.PRED else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        return low <= number <= high and number == int(number)
    if 0 < abs(number) < float(ml_dtypes.finfo(dtype.numpy).tiny):
        return False
    with np.errstate(over="ignore"):
        return float(dtype.numpy.type(float(number))) == number
