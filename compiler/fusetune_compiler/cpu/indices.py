"""Index expressions as LLVM integers."""

from collections import ChainMap
from dataclasses import dataclass

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import I1, I32, I64, literal, shaped, splat
from fusetune_compiler.indexing.expr import ZERO, Atom, Expr, Quotient, Remainder, Runtime, Variable
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.types import DType, Kind

LANE = "lane"


@dataclass(frozen=True)
class Lanes:
    """A vector register of `width` lanes, of which the first `active` count."""

    width: int
    active: int

    @property
    def variable(self) -> Variable:
        return Variable(LANE, self.active)

    def split(self, expr: Expr) -> tuple[Expr, Expr]:
        """The part of `expr` that all lanes share, and the rest."""
        own = Expr(tuple(term for term in expr.terms if self.variable in term[0].expr.variables), 0)
        return Expr(tuple(term for term in expr.terms if term not in own.terms), expr.constant), own

    def pattern(self, expr: Expr) -> list[int] | None:
        """The value of `expr` in each active lane, if nothing but the lane decides it."""
        if (stride := expr.stride(self.variable)) is not None:
            return [stride * lane for lane in range(self.active)]
        if len(expr.variables) > 1 or any(isinstance(atom, Runtime) for atom in expr.atoms()):
            return None
        return [expr.substitute({self.variable: ZERO + lane}).constant for lane in range(self.active)]


@dataclass(frozen=True, eq=False)
class Register:
    """The source of a `Runtime` index, once it has been computed."""

    value: ir.Value
    dtype: DType


def vector_of(element: ir.Type, values: list[int]) -> ir.Value:
    return ir.Constant(ir.VectorType(element, len(values)), values)


def resized(builder: ir.IRBuilder, value: ir.Value, element: ir.Type, *, signed: bool = True) -> ir.Value:
    lanes = getattr(value.type, "count", None)
    width = (value.type.element if lanes else value.type).width
    if width == element.width:
        return value
    cast = builder.trunc if width > element.width else builder.sext if signed else builder.zext
    return cast(value, shaped(element, lanes))


@dataclass(frozen=True)
class Indices:
    """Evaluates expressions in one loop body, reusing what the bodies around it have evaluated."""

    builder: ir.IRBuilder
    known: ChainMap[Atom | Expr, ir.Value]

    def nested(self, variable: Variable, value: ir.Value) -> "Indices":
        return Indices(self.builder, self.known.new_child({variable: value}))

    def scalar(self, expr: Expr) -> ir.Value:
        if not expr.terms:
            return I64(expr.constant)
        if expr not in self.known:
            *others, (atom, factor) = expr.terms
            if expr.constant:
                value = self.builder.add(self.scalar(Expr(expr.terms, 0)), I64(expr.constant))
            elif others:
                value = self.builder.add(self.scalar(Expr(tuple(others), 0)), self.scalar(atom.expr * factor))
            elif factor != 1:
                value = self.builder.mul(self.scalar(atom.expr), I64(factor))
            else:
                value = self.known[atom] if isinstance(atom, Variable) else self._compound(atom, None, I64)
            self.known[expr] = value
        return self.known[expr]

    def vector(self, expr: Expr, lanes: Lanes, element: ir.Type | None = None) -> ir.Value:
        """The value in each lane, in 32 bits unless that could overflow."""
        if element is None:
            parts = (expr, *(argument for atom in expr.atoms() for argument in atom.arguments))
            element = I32 if max(max(part.high, -part.low) for part in parts) < 1 << 30 else I64
        shared, own = lanes.split(expr)
        total = splat(self.builder, resized(self.builder, self.scalar(shared), element), lanes.width)
        for atom, factor in own.terms:
            if isinstance(atom, Variable):
                step = vector_of(
                    element, [lane * factor * (lane < lanes.active) for lane in range(lanes.width)]
                )
            else:
                step = self.builder.mul(
                    self._compound(atom, lanes, element), literal(factor, element, lanes.width)
                )
            total = self.builder.add(total, step)
        return total

    def holds(self, constraint: Constraint, lanes: Lanes | None) -> ir.Value:
        if constraint.always or constraint.never:
            return literal(int(constraint.always), I1, lanes.width if lanes else None)
        expr = constraint.expr
        low, high = max(constraint.low, expr.low), min(constraint.high, expr.high)
        value = self.vector(expr - low, lanes) if lanes else self.scalar(expr - low)
        element = value.type.element if lanes else value.type
        return self.builder.icmp_unsigned(
            "<=", value, literal(high - low, element, lanes.width if lanes else None)
        )

    def _compound(self, atom: Atom, lanes: Lanes | None, element: ir.Type) -> ir.Value:
        builder, width = self.builder, lanes.width if lanes else None
        if isinstance(atom, Quotient | Remainder):
            dividend = self.vector(atom.dividend, lanes, element) if lanes else self.scalar(atom.dividend)
            divide = builder.udiv if isinstance(atom, Quotient) else builder.urem
            return divide(dividend, literal(atom.divisor, element, width))
        assert isinstance(atom, Runtime)
        value, signed = atom.source.value, atom.source.dtype.kind is Kind.SIGNED
        if lanes is None and isinstance(value.type, ir.VectorType):
            value = builder.extract_element(value, I32(0))
        wide = I64 if I64 in (element, ir.IntType(8 * atom.source.dtype.bytes)) else I32
        value = resized(builder, value, wide, signed=signed)
        zero, limit = (literal(bound, wide, width) for bound in (0, atom.limit))
        if signed:
            value = builder.select(builder.icmp_signed("<", value, zero), zero, value)
        return resized(
            builder, builder.select(builder.icmp_unsigned(">", value, limit), limit, value), element
        )
