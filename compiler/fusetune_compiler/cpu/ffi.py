"""XLA's foreign function interface. The offsets are those of `xla/ffi/api/c_api.h`, on 64-bit machines."""

from collections.abc import Sequence
from enum import IntEnum

from llvmlite import ir

from fusetune_compiler.cpu import flow
from fusetune_compiler.cpu.flow import POINTER
from fusetune_compiler.cpu.math.primitives import I32, I64

API_VERSION = (0, 3)
_METADATA_EXTENSION = 1


class Field(IntEnum):
    """Byte offsets. Equal ones are aliases of each other, which does no harm."""

    FRAME_EXTENSION = 8
    FRAME_API = 16
    FRAME_CONTEXT = 24
    FRAME_ARGUMENT_COUNT = 56
    FRAME_ARGUMENTS = 72
    FRAME_RESULTS = 112
    BUFFER_DATA = 24
    EXTENSION_TYPE = 8
    EXTENSION_METADATA = 24
    METADATA_MAJOR = 24
    METADATA_MINOR = 28
    METADATA_TRAITS = 32
    API_DESTROY_ERROR = 64
    API_SCHEDULE = 136


def _read(builder: ir.IRBuilder, record: ir.Value, field: Field, typ: ir.Type = POINTER) -> ir.Value:
    return builder.load(flow.offset(builder, record, int(field)), typ=typ)


def _is_set(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", pointer, POINTER(None))


def answer_metadata_query(builder: ir.IRBuilder, frame: ir.Value) -> None:
    """On registration XLA calls a handler only to ask for its version. Answer that, and return."""
    extension = _read(builder, frame, Field.FRAME_EXTENSION)
    with builder.if_then(_is_set(builder, extension)):
        kind = _read(builder, extension, Field.EXTENSION_TYPE, I32)
        with builder.if_then(builder.icmp_signed("==", kind, I32(_METADATA_EXTENSION))):
            metadata = _read(builder, extension, Field.EXTENSION_METADATA)
            fields = (Field.METADATA_MAJOR, Field.METADATA_MINOR, Field.METADATA_TRAITS)
            for field, value in zip(fields, (*API_VERSION, 0), strict=True):
                builder.store(I32(value), flow.offset(builder, metadata, int(field)))
            builder.ret(POINTER(None))


def copy_pointers(builder: ir.IRBuilder, frame: ir.Value, table: ir.Value, count: int) -> None:
    """Fill `table` with the addresses of the first `count` buffers: operands, then results."""
    operands = _read(builder, frame, Field.FRAME_ARGUMENT_COUNT, I64)
    arguments, results = (
        _read(builder, frame, field) for field in (Field.FRAME_ARGUMENTS, Field.FRAME_RESULTS)
    )
    with flow.counted(builder, I64(0), I64(count)) as number:
        entry = builder.select(
            builder.icmp_signed("<", number, operands),
            flow.offset(builder, arguments, number, POINTER),
            flow.offset(builder, results, builder.sub(number, operands), POINTER),
        )
        data = _read(builder, builder.load(entry, typ=POINTER), Field.BUFFER_DATA)
        builder.store(data, flow.offset(builder, table, number, POINTER))


def schedule(builder: ir.IRBuilder, frame: ir.Value, task: ir.Function, data: ir.Value) -> ir.Value:
    """Ask XLA's thread pool to run `task(data)` some time. Gives whether it refused."""
    error = _call(
        builder, frame, Field.API_SCHEDULE, [_read(builder, frame, Field.FRAME_CONTEXT), task, data]
    )
    refused = _is_set(builder, error)
    with builder.if_then(refused):
        _call(builder, frame, Field.API_DESTROY_ERROR, [error], flow.VOID)
    return refused


def _call(
    builder: ir.IRBuilder,
    frame: ir.Value,
    function: Field,
    fields: Sequence[ir.Value],
    result: ir.Type = POINTER,
) -> ir.Value:
    """API functions take one struct: its size, a null extension, and then `fields`."""
    words = [I64(8 * (len(fields) + 2)), POINTER(None), *fields]
    record = flow.stack(builder, I64, len(words))
    for position, word in enumerate(words):
        builder.store(word, flow.offset(builder, record, position, I64))
    callee = _read(
        builder,
        _read(builder, frame, Field.FRAME_API),
        function,
        ir.FunctionType(result, [POINTER]).as_pointer(),
    )
    return builder.call(callee, [record])
