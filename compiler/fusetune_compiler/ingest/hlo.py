"""HLO text and protos. XLA converts them to StableHLO, and what it would let through is caught here."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jax.extend.mlir import hlo_to_stablehlo

from fusetune_compiler import jaxlib_private
from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.hlo_text import check_hlo_text, line_defining, respell
from fusetune_compiler.ingest.locations import Located
from fusetune_compiler.ingest.mlir import read_mlir
from fusetune_compiler.ir.graph import Module
from fusetune_schemas.errors import ErrorCode, Refusal

Index = tuple[int, ...]
"""The way to an array inside nested tuples."""

_ALIAS = re.compile(r"\{([\d, ]*)\}: \((\d+), \{([\d, ]*)\}")
_DONORS = re.compile(r"buffer_donor=\{((?:[ ,]*\(\d+, \{[\d, ]*\}\))*)")
_DONOR = re.compile(r"\((\d+), \{([\d, ]*)\}\)")


def is_hlo_text(text: str) -> bool:
    return re.search(r"\b(HloModule|ENTRY|ROOT)\b", text) is not None


def read_hlo_text(text: str) -> Module:
    check_hlo_text(text)
    with guards.blaming("The HLO text does not parse"):
        proto = jaxlib_private.hlo_text_to_proto(respell(text))
    try:
        return _read_module_proto(proto)
    except Located as refusal:
        raise Located(refusal.cause, refusal.name, line_defining(refusal.name, text)) from refusal


def read_hlo_proto(data: bytes) -> Module:
    """An `HloModuleProto`, or the `HloProto` that a dump wraps around one."""
    # Field 1 is the name in the former, and the module, which again starts with a field 1, in the latter.
    length = 0
    for position, byte in enumerate(data[1:11]):
        length |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            field = data[position + 2 :][:length]
            return _read_module_proto(field if field.startswith(b"\n") and len(field) == length else data)
    return _read_module_proto(data)


def _read_module_proto(proto: bytes) -> Module:
    with guards.blaming("The HLO module is cut off, damaged or invalid"):
        header = jaxlib_private.hlo_header(proto)
        parameters, result = jaxlib_private.hlo_program_shape(proto)
    is_compiled = "is_scheduled=true" in header
    if is_compiled and ":T(" in header:
        raise guards.optimized("The module has tiled layouts, which its bitcasts depend on.")
    try:
        with guards.blaming("The HLO module is invalid"):
            stablehlo = hlo_to_stablehlo(proto)
        module = read_mlir(stablehlo)
    except Refusal as refusal:
        if is_compiled and refusal.code in (ErrorCode.INVALID_MODULE, ErrorCode.FORBIDDEN_OPERATION):
            raise guards.optimized(refusal.message) from refusal
        raise
    inputs = {(n, *index): leaf for n, shape in enumerate(parameters) for index, leaf in _leaves(shape)}
    outputs = dict(_leaves(result))
    _check_header(module, list(inputs.values()), list(outputs.values()))
    return _with_donations(module, header, list(inputs), list(outputs))


def _check_header(module: Module, inputs: list[Any], outputs: list[Any]) -> None:
    for what, shapes, nodes in (
        ("parameters", inputs, module.graph.parameters),
        ("results", outputs, module.graph.results),
    ):
        declared = ", ".join(str(shape).partition("{")[0] for shape in shapes)
        actual = ", ".join(str(node.type) for node in nodes)
        if declared != actual:
            raise Refusal(
                ErrorCode.INVALID_MODULE,
                f"The header's entry_computation_layout has the {what} ({declared:.300}), but the ENTRY"
                f" computation has ({actual:.300}). Correct it, or delete it.",
            )


def _with_donations(module: Module, header: str, inputs: list[Index], outputs: list[Index]) -> Module:
    """The conversion to StableHLO drops donors, and flattens tuples without renumbering aliases."""
    parameter = {index: number for number, index in enumerate(inputs)}
    result = {index: number for number, index in enumerate(outputs)}
    donors = _DONOR.findall("".join(_DONORS.findall(header)))
    try:
        donated = frozenset(parameter[_index(*donor)] for donor in donors)
        aliases = {result[_index(to)]: parameter[_index(*donor)] for to, *donor in _ALIAS.findall(header)}
    except KeyError as error:
        message = f"The header donates or aliases {error}, which is not one of the module's arrays."
        raise Refusal(ErrorCode.INVALID_MODULE, message) from error
    return replace(module, donated=donated, aliases=aliases)


def _index(*parts: str) -> Index:
    return tuple(map(int, re.findall(r"\d+", ",".join(parts))))


def _leaves(shape: Any, index: Index = ()) -> Iterator[tuple[Index, Any]]:
    if shape.is_tuple():
        for position, element in enumerate(shape.tuple_shapes()):
            yield from _leaves(element, (*index, position))
    else:
        yield index, shape
