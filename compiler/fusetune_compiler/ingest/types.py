"""MLIR's types and constants, as ours."""

import re
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from numpy.typing import NDArray

from fusetune_compiler.ingest import guards
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_schemas.errors import ErrorCode, Refusal

TOKEN = TensorType(DType.PRED)
"""Every op that gives a token a meaning is refused, so any value can stand in for one."""

_BY_MLIR = {dtype.mlir: dtype for dtype in DType}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}


def leaves(mlir: Any) -> tuple[TensorType, ...]:
    """The tensors in a type, with tuples flattened."""
    if isinstance(mlir, ir.TupleType):
        return tuple(leaf for index in range(mlir.num_types) for leaf in leaves(mlir.get_type(index)))
    if str(mlir).endswith("hlo.token"):
        return (TOKEN,)
    if not isinstance(mlir, ir.RankedTensorType | ir.UnrankedTensorType):
        raise _unsupported(mlir)
    if not mlir.has_static_shape:
        raise guards.dynamic(str(mlir))
    if str(mlir.element_type) not in _BY_MLIR:
        raise _unsupported(mlir.element_type)
    return (TensorType(_BY_MLIR[str(mlir.element_type)], tuple(mlir.shape)),)


def dtype_of_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype not in _BY_NUMPY:
        raise _unsupported(dtype)
    return _BY_NUMPY[dtype]


def elements(attributes: Any, result: TensorType) -> NDArray[Any]:
    """A constant's elements in row-major order, or just one if MLIR knows that they are all the same."""
    dtype = result.dtype
    if dtype.numpy.kind == "c":  # The bindings cannot hand over this attribute, but print it under its name.
        named = (attributes[index] for index in range(len(attributes)))
        return _printed(next(repr(each) for each in named if each.name == "value"), result)
    attribute = attributes["value"]
    if not isinstance(attribute, ir.DenseElementsAttr):
        raise Refusal(
            ErrorCode.ELIDED_CONSTANT,
            f"The constant {attribute!s:.80} does not hold its values. Submit the module as text, printed"
            " without eliding large constants.",
        )
    if dtype.numpy.kind in "iuf" and dtype.numpy.isbuiltin == 1:
        array = np.asarray(attribute, dtype.numpy)
        return array.flat[:1] if attribute.is_splat else array.ravel()
    return _printed(str(attribute), result)


def _printed(text: str, result: TensorType) -> NDArray[Any]:
    """For types that the bindings lend no buffer of. MLIR prints raw bytes, or few elements one by one."""
    dtype, size = result.dtype, result.size
    body = text.split("dense<")[1].partition(">")[0]
    if body.startswith('"0x'):
        raw = np.frombuffer(bytes.fromhex(body[3:-1]), np.uint8)
        if dtype is DType.PRED:  # Older MLIR packs these eight to a byte.
            raw = raw if raw.size == size else np.unpackbits(raw, count=size, bitorder="little")
        return raw.astype(bool) if dtype is DType.PRED else raw.view(dtype.numpy)
    part = np.finfo(dtype.numpy).dtype if dtype.numpy.kind == "c" else dtype.numpy
    parts: NDArray[Any] = np.array([_number(word, part) for word in re.findall(r"[\w.+-]+", body)], part)
    return parts.view(dtype.numpy)


def _number(word: str, dtype: np.dtype[Any]) -> Any:
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return word == "true" if word.isalpha() else dtype.type(float(word) if "." in word else int(word))


def _unsupported(what: object) -> Refusal:
    return Refusal(ErrorCode.INVALID_MODULE, f"The type {what!s:.80} is not supported.")
