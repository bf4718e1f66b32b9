"""Functions within a module: formulas built once, and the slow paths that rare arguments take."""

from functools import partial, wraps

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import I32, intrinsic
from fusetune_compiler.cpu.math.value import Formula, Value, where


def _call(name: str, attribute: str, formula: Formula, *operands: Value) -> Value:
    first, module = operands[0], operands[0].builder.module
    name = f"math.{name}.{first.mangled}"
    if name not in module.globals:
        signature = ir.FunctionType(first.llvm.type, [operand.llvm.type for operand in operands])
        function = ir.Function(module, signature, name)
        function.linkage = "internal"
        function.attributes.add(attribute)
        function.attributes.add("nounwind")
        body = ir.IRBuilder(function.append_basic_block())
        body.ret(formula(*(Value(body, first.isa, parameter) for parameter in function.args)).llvm)
    return first.wrap(first.builder.call(module.globals[name], [operand.llvm for operand in operands]))


def routine(formula: Formula) -> Formula:
    """Build `formula` once per module and type, as a function that LLVM inlines. It may branch."""
    return wraps(formula)(partial(_call, formula.__name__, "alwaysinline", formula))


def _each_lane(name: str, *operands: Value) -> Value:
    first, builder = operands[0], operands[0].builder
    if first.lanes is None:
        return first.wrap(intrinsic(builder, name, first.element, [operand.llvm for operand in operands]))
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    lane, so_far = builder.phi(I32), builder.phi(first.llvm.type)
    scalars = [builder.extract_element(operand.llvm, lane) for operand in operands]
    result = builder.insert_element(so_far, intrinsic(builder, name, first.element, scalars), lane)
    following = builder.add(lane, I32(1))
    for phi, initial, updated in ((lane, I32(0), following), (so_far, first.llvm, result)):
        phi.add_incoming(initial, before)
        phi.add_incoming(updated, loop)
    builder.cbranch(builder.icmp_signed("<", following, I32(first.lanes)), loop, after)
    builder.position_at_end(after)
    return first.wrap(result)


def libm(name: str, *operands: Value) -> Value:
    """The C library's function, lane by lane."""
    name += "f" if operands[0].width == 32 else ""
    return _call(f"libm.{name}", "noinline", partial(_each_lane, name), *operands)


def unless(rare: Value, usual: Value, name: str, *operands: Value) -> Value:
    """`usual`, but the C library's result in the lanes that are `rare`. Only for use in a `routine`."""
    builder, before = usual.builder, usual.builder.block
    mask = builder.bitcast(rare.llvm, ir.IntType(rare.lanes or 1))
    with builder.if_then(builder.icmp_unsigned("!=", mask, mask.type(0)), likely=False):
        mended, slow = where(rare, libm(name, *operands), usual), builder.block
    result = builder.phi(usual.llvm.type)
    result.add_incoming(usual.llvm, before)
    result.add_incoming(mended.llvm, slow)
    return usual.wrap(result)
