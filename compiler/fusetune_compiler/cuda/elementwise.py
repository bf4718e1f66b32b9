"""The table of elementwise ops, with StableHLO's meaning wherever Triton's differs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.code import HALVES, Function, Value, filled, integer_like, type_name
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, Kind
from fusetune_compiler.tiles.terms import Apply, Axis, Constant

Formula = str | Callable[..., str]
"""A template over the operands, or a function of the code, the operands' type and the operands."""


def instruction(name: str, operand: str) -> str:
    """One PTX instruction from f32 to f32."""
    return f'tl.inline_asm_elementwise("{name} $0, $1;", "=f,f", [{operand}], tl.float32, True, 1)'


def fast_exp(x: str) -> str:
    """Off by about 5 + |x| ulp. The instruction flushes denormals, so it is asked for the root."""
    root = instruction("ex2.approx.ftz.f32", f"({x}) * {math.log2(math.e) / 2}")
    return f"({root} * {root})"


def reciprocal(x: str) -> str:
    """For an `x` that is not tiny. The factors keep the result of a huge one from being flushed."""
    return f"({instruction('rcp.approx.ftz.f32', f'({x}) * 0.25')} * 0.25)"


_LIBDEVICE = {
    Op.CBRT: "cbrt",
    Op.CEIL: "ceil",
    Op.COSINE: "cos",
    Op.ERF: "erf",
    Op.ERFC: "erfc",
    Op.EXP: "exp",
    Op.EXPM1: "expm1",
    Op.FLOOR: "floor",
    Op.FMA: "tl.fma({0}, {1}, {2})",
    Op.LOG: "log",
    Op.LOG1P: "log1p",
    Op.ROUND_AWAY: "round",
    Op.ROUND_EVEN: "rint",
    Op.RSQRT: "rsqrt",
    Op.SINE: "sin",
    Op.SQRT: "sqrt",
    Op.TAN: "tan",
    Op.TANH: "tanh",
}

_MAXIMUM, _MINIMUM = (f"tl.{name}({{0}}, {{1}}, tl.PropagateNan.ALL)" for name in ("maximum", "minimum"))

_ARITHMETIC: dict[Op, Formula] = {
    Op.ABS: "tl.abs({0})",
    Op.ADD: "{0} + {1}",
    Op.MULTIPLY: "{0} * {1}",
    Op.SELECT: "tl.where({0}, {1}, {2})",
    Op.SUBTRACT: "{0} - {1}",
}

_FLOAT: dict[Op, Formula] = {
    **_ARITHMETIC,
    **{op: f"libdevice.{name}({{0}})" for op, name in _LIBDEVICE.items()},
    Op.ATAN2: "libdevice.atan2({0}, {1})",
    Op.CLAMP: _MINIMUM.format(_MAXIMUM, "{2}"),
    Op.DIVIDE: "{0} / {1}",
    Op.IS_FINITE: 'tl.abs({0}) < float("inf")',
    Op.LOGISTIC: "1.0 / (1.0 + libdevice.exp({0} * -1.0))",
    Op.MAXIMUM: _MAXIMUM,
    Op.MINIMUM: _MINIMUM,
    Op.NEGATE: "{0} * -1.0",  # Triton's minus subtracts from 0, which loses the sign of a zero.
    Op.POWER: "libdevice.pow({0}, {1})",
    Op.REMAINDER: "libdevice.fmod({0}, {1})",
    Op.SIGN: "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, {0}))",
}

# The hardware's approximations, whose errors are well below the last place of a bf16.
_BF16: dict[Op, Formula] = {
    **_FLOAT,
    Op.EXP: fast_exp("{0}"),
    Op.LOGISTIC: reciprocal(f"1.0 + {fast_exp('{0} * -1.0')}"),
    Op.TANH: instruction("tanh.approx.f32", "{0}"),
}


def _as(kind: Kind, dtype: DType, x: str) -> str:
    return Value(x, (), dtype).to(integer_like(dtype, kind)).text


def _safe_divisor(code: Function, dtype: DType, x: str, y: str) -> str:
    """1 in place of a divisor for which LLVM defines no result."""
    overflows = f" | (({x} == {np.iinfo(dtype.numpy).min}) & ({y} == -1))" * (dtype.kind is Kind.SIGNED)
    return code.let(f"tl.where(({y} == 0){overflows}, 1, {y})")


def _divide(code: Function, dtype: DType, x: str, y: str) -> str:
    all_ones = -1 if dtype.kind is Kind.SIGNED else np.iinfo(dtype.numpy).max
    return f"tl.where({y} == 0, {all_ones}, {x} // {_safe_divisor(code, dtype, x, y)})"


def _remainder(code: Function, dtype: DType, x: str, y: str) -> str:
    return f"tl.where({y} == 0, {x}, {x} % {_safe_divisor(code, dtype, x, y)})"


def _shift(symbol: str, kind: Kind) -> Formula:
    def formula(code: Function, dtype: DType, x: str, count: str) -> str:
        width = 8 * dtype.bytes
        fits = f"{_as(Kind.UNSIGNED, dtype, count)} < {width}"
        x, count = _as(kind, dtype, x), _as(kind, dtype, count)
        beyond = f"{x} >> {width - 1}" if kind is Kind.SIGNED else "0"
        return f"tl.where({fits}, {x} {symbol} {count}, {beyond}).to({type_name(dtype)})"

    return formula


def _count_bits(name: str, *, leading: bool) -> Formula:
    def formula(code: Function, dtype: DType, x: str) -> str:
        word = DType.S64 if dtype.bytes == 8 else DType.S32
        count = f"libdevice.{name}({_as(Kind.UNSIGNED, dtype, x)}.to({type_name(word)}))"
        return f"({count} - {8 * (word.bytes - dtype.bytes) * leading}).to({type_name(dtype)})"

    return formula


_BITWISE: dict[Op, Formula] = {Op.AND: "{0} & {1}", Op.NOT: "~{0}", Op.OR: "{0} | {1}", Op.XOR: "{0} ^ {1}"}

_SIGNED: dict[Op, Formula] = {
    **_ARITHMETIC,
    **_BITWISE,
    Op.CLAMP: "tl.minimum(tl.maximum({0}, {1}), {2})",
    Op.COUNT_LEADING_ZEROS: _count_bits("clz", leading=True),
    Op.DIVIDE: _divide,
    Op.MAXIMUM: "tl.maximum({0}, {1})",
    Op.MINIMUM: "tl.minimum({0}, {1})",
    Op.NEGATE: "-{0}",
    Op.POPCOUNT: _count_bits("popc", leading=False),
    Op.REMAINDER: _remainder,
    Op.SHIFT_LEFT: _shift("<<", Kind.UNSIGNED),
    Op.SHIFT_RIGHT_ARITHMETIC: _shift(">>", Kind.SIGNED),
    Op.SHIFT_RIGHT_LOGICAL: _shift(">>", Kind.UNSIGNED),
    Op.SIGN: "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
}

_FORMULAS: dict[Kind, dict[Op, Formula]] = {
    Kind.FLOAT: _FLOAT,
    Kind.SIGNED: _SIGNED,
    Kind.UNSIGNED: _SIGNED | {Op.SIGN: "tl.where({0} > 0, 1, {0})"},
    Kind.BOOL: {
        **_BITWISE,
        **dict.fromkeys((Op.ADD, Op.MAXIMUM), _BITWISE[Op.OR]),
        **dict.fromkeys((Op.MULTIPLY, Op.MINIMUM), _BITWISE[Op.AND]),
        Op.CLAMP: "({0} | {1}) & {2}",
        Op.SELECT: _ARITHMETIC[Op.SELECT],
    },
}


def constant(code: Function, term: Constant) -> Value:
    wide = Value(code.let(filled((), term.value, term.dtype.computed_as)), (), term.dtype.computed_as)
    return wide.to(term.dtype)


def compute(
    code: Function,
    term: Apply,
    operands: Sequence[Value],
    axes: tuple[Axis, ...],
    shortcut: Formula | None = None,
    *,
    rounds: bool = False,
) -> Value:
    """`term` over `operands`, which between them have `axes`. If it `rounds`, the result is wanted in 16
    bits, so that an op on 16-bit registers is as good as one in f32."""
    if term.op is Op.CONVERT:
        return _convert(code, operands[0], term.dtype)
    if term.op is Op.BITCAST_CONVERT:
        source = operands[0].to(term.arguments[0].dtype)
        if source.held.bytes != term.dtype.bytes:
            raise Unsupported("it reinterprets the bits of a value that was widened")
        return Value(code.let(f"{source.text}.to({type_name(term.dtype)}, bitcast=True)"), axes, term.dtype)

    stays_narrow = (term.op is Op.SELECT or (rounds and term.op in _ARITHMETIC)) and all(
        each.held in (term.dtype, DType.PRED) for each in operands
    )
    texts = [(each if stays_narrow else each.wide).along(axes) for each in operands]
    source_type = operands[-1].held
    if term.direction:
        text = f" {term.direction.value} ".join(texts)
    elif (formula := shortcut or _table(term, source_type).get(term.op)) is None:
        raise Unsupported(f"there is no {term.op} of {source_type} on CUDA")
    else:
        text = formula.format(*texts) if isinstance(formula, str) else formula(code, source_type, *texts)
    return Value(code.let(text), axes, term.dtype if stays_narrow else term.dtype.computed_as)


def _table(term: Apply, source: DType) -> dict[Op, Formula]:
    return _BF16 if term.dtype is DType.BF16 else _FORMULAS[source.kind]


def _convert(code: Function, value: Value, dtype: DType) -> Value:
    if dtype is DType.PRED:
        text = f"{value.wide.text} != 0"
    elif value.held.is_float and dtype.is_integer:
        x, limits = value.wide.text, np.iinfo(dtype.numpy)
        inside = f"tl.where({x} > {float(limits.min)}, {x}.to({type_name(dtype)}), {limits.min})"
        text = f"tl.where({x} != {x}, 0, tl.where({x} < {float(limits.max + 1)}, {inside}, {limits.max}))"
    elif dtype in HALVES and value.held.bytes > 1:
        text = value.to(DType.F32).to(dtype).text
    else:
        text = value.to(dtype).text
    return Value(code.let(text), value.axes, dtype)
