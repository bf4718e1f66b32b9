"""LLVM values with operators, so that formulas read as mathematics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from llvmlite import ir

from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.math.primitives import F32, F64, intrinsic, literal, shaped

Operand: TypeAlias = "Value | float"
Formula: TypeAlias = Callable[..., "Value"]


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A scalar or a vector. Float operators round once each and never contract: formulas rely on that."""

    builder: ir.IRBuilder
    isa: Isa
    llvm: ir.Value
    signed: bool = True

    @property
    def lanes(self) -> int | None:
        return getattr(self.llvm.type, "count", None)

    @property
    def element(self) -> ir.Type:
        return getattr(self.llvm.type, "element", self.llvm.type)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    @property
    def width(self) -> int:
        """Bits in a lane."""
        return (64 if self.element == F64 else 32) if self.is_float else int(self.element.width)

    @property
    def fraction_bits(self) -> int:
        return 52 if self.width == 64 else 23

    @property
    def exponent_bias(self) -> int:
        return 1023 if self.width == 64 else 127

    @property
    def mangled(self) -> str:
        return f"{f'v{self.lanes}' if self.lanes else ''}{self.element.intrinsic_name}"

    def wrap(self, llvm: ir.Value) -> "Value":
        return Value(self.builder, self.isa, llvm, self.signed)

    def like(self, other: Operand) -> "Value":
        """`other`, or a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.wrap(literal(other, self.element, self.lanes))

    def cast(self, instruction: str, element: ir.Type) -> "Value":
        return self.wrap(getattr(self.builder, instruction)(self.llvm, shaped(element, self.lanes)))

    def bits(self) -> "Value":
        return self.cast("bitcast", ir.IntType(self.width))

    def as_float(self) -> "Value":
        return self.cast("bitcast", F64 if self.width == 64 else F32)

    def as_signed(self, signed: bool) -> "Value":
        return Value(self.builder, self.isa, self.llvm, signed)

    def call(self, name: str, *others: Operand) -> "Value":
        """The intrinsic `llvm.{name}` that returns this type."""
        arguments = [self.llvm, *(self.like(other).llvm for other in others)]
        return self.wrap(intrinsic(self.builder, f"llvm.{name}.{self.mangled}", self.llvm.type, arguments))

    def instruction(self, name: str, other: Operand, flags: Sequence[str] = ()) -> "Value":
        result = getattr(self.builder, name)(self.llvm, self.like(other).llvm)
        result.flags.extend(flags)
        return self.wrap(result)

    def compare(self, relation: str, other: Operand) -> "Value":
        """NaN is unequal to everything, and in no other relation but "uno"."""
        if self.is_float:
            compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if self.signed else self.builder.icmp_unsigned
        return self.wrap(compare(relation, self.llvm, self.like(other).llvm))

    def equals(self, other: Operand) -> "Value":
        return self.compare("==", other)

    def is_nan(self) -> "Value":
        return self.compare("uno", self)

    def at_most(self, limit: float) -> "Value":
        """Keeps a NaN, and is one instruction on x86."""
        return where(self > limit, limit, self)

    def at_least(self, limit: float) -> "Value":
        return where(self < limit, limit, self)

    def with_sign_of(self, other: "Value") -> "Value":
        return self.call("copysign", other)

    def fma(self, factor: Operand, addend: Operand) -> "Value":
        """self * factor + addend, rounded once."""
        return self.call("fma", factor, addend)

    def __add__(self, other: Operand) -> "Value":
        return self.instruction("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.instruction("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.instruction("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.instruction("fdiv", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self.wrap(self.builder.fneg(self.llvm)) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        if self.is_float:
            return self.call("fabs")
        return where(self < 0, -self, self)

    def __and__(self, other: Operand) -> "Value":
        return self.instruction("and_", other)

    def __or__(self, other: Operand) -> "Value":
        return self.instruction("or_", other)

    def __xor__(self, other: Operand) -> "Value":
        return self.instruction("xor", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lshift__(self, other: Operand) -> "Value":
        return self.instruction("shl", other)

    def __rshift__(self, other: Operand) -> "Value":
        return self.instruction("ashr" if self.signed else "lshr", other)

    def __lt__(self, other: Operand) -> "Value":
        return self.compare("<", other)

    def __le__(self, other: Operand) -> "Value":
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> "Value":
        return self.compare(">=", other)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value), "one alternative must give the type"
    return model.wrap(model.builder.select(condition.llvm, model.like(yes).llvm, model.like(no).llvm))
