"""Functions, loops and pointers for `llvmlite.ir`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import I8, I64

POINTER = ir.PointerType()
VOID = ir.VoidType()


def define(
    module: ir.Module,
    name: str,
    parameters: Sequence[ir.Type],
    result: ir.Type = VOID,
    linkage: str = "internal",
) -> ir.IRBuilder:
    """A builder at the start of a new function."""
    function = ir.Function(module, ir.FunctionType(result, parameters), name)
    function.linkage = linkage
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block())


def offset(
    builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value | int, element: ir.Type = I8
) -> ir.Value:
    """The address `count` elements on. It may lie outside the object."""
    if isinstance(count, int):
        return builder.gep(pointer, [I64(count)], source_etype=element) if count else pointer
    return builder.gep(pointer, [count], source_etype=element)


def stack(builder: ir.IRBuilder, element: ir.Type, count: int = 1) -> ir.Value:
    """An opaque pointer to memory in the function's frame."""
    entry = ir.IRBuilder(builder.function.entry_basic_block)
    entry.position_at_start(entry.block)
    pointer = entry.alloca(element, count)
    pointer.type = POINTER
    builder.position_at_end(builder.block)
    return pointer


@contextmanager
def counted(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """A loop over [start, stop). The block before it stays open until the body is complete, so that the body
    can still hoist code there."""
    before, body = builder.block, builder.append_basic_block()
    builder.position_at_end(body)
    counter = builder.phi(I64)
    yield counter
    following = builder.add(counter, I64(step), flags=["nuw", "nsw"])
    counter.add_incoming(start, before)
    counter.add_incoming(following, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(before)
    builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
    builder.position_at_end(after)


@contextmanager
def repeated(builder: ir.IRBuilder) -> Iterator[ir.Block]:
    """An endless loop, and the block that its body branches to in order to leave."""
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    yield after
    builder.branch(body)
    builder.position_at_end(after)


def leave_if(builder: ir.IRBuilder, condition: ir.Value, target: ir.Block) -> None:
    onward = builder.append_basic_block()
    builder.cbranch(condition, target, onward)
    builder.position_at_end(onward)


@contextmanager
def at_end_of(builder: ir.IRBuilder, block: ir.Block) -> Iterator[None]:
    current = builder.block
    builder.position_at_end(block)
    yield
    builder.position_at_end(current)
