"""Element types and tensor types."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

Shape = tuple[int, ...]


class Kind(Enum):
    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"
    OTHER = "other"
    """Types that only stock XLA computes with."""


class DType(Enum):
    PRED = "i1", np.bool_, Kind.BOOL
    S8 = "i8", np.int8, Kind.SIGNED
    S16 = "i16", np.int16, Kind.SIGNED
    S32 = "i32", np.int32, Kind.SIGNED
    S64 = "i64", np.int64, Kind.SIGNED
    U8 = "ui8", np.uint8, Kind.UNSIGNED
    U16 = "ui16", np.uint16, Kind.UNSIGNED
    U32 = "ui32", np.uint32, Kind.UNSIGNED
    U64 = "ui64", np.uint64, Kind.UNSIGNED
    BF16 = "bf16", ml_dtypes.bfloat16, Kind.FLOAT
    F16 = "f16", np.float16, Kind.FLOAT
    F32 = "f32", np.float32, Kind.FLOAT
    F64 = "f64", np.float64, Kind.FLOAT
    S4 = "i4", ml_dtypes.int4, Kind.OTHER
    U4 = "ui4", ml_dtypes.uint4, Kind.OTHER
    F8E4M3FN = "f8E4M3FN", ml_dtypes.float8_e4m3fn, Kind.OTHER
    F8E5M2 = "f8E5M2", ml_dtypes.float8_e5m2, Kind.OTHER
    C64 = "complex<f32>", np.complex64, Kind.OTHER
    C128 = "complex<f64>", np.complex128, Kind.OTHER

    def __init__(self, mlir: str, scalar: type[Any], kind: Kind) -> None:
        self.mlir = mlir
        self.numpy: np.dtype[Any] = np.dtype(scalar)
        self.kind = kind
        self.bytes: int = self.numpy.itemsize

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and passes hash types constantly.

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @property
    def computed_as(self) -> "DType":
        """The type that kernels hold such values in: half-precision floats widen to f32."""
        return DType.F32 if self in (DType.BF16, DType.F16) else self


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dense, row-major tensor."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.bytes
