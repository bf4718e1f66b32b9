"""What both ingest and the runtime need to know about MLIR modules."""

from typing import Any

from jax.extend import mlir
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from fusetune_compiler import jaxlib_private

ALIAS = "tf.aliasing_output"
DONOR = "jax.buffer_donor"


def parse(source: str | bytes, context: ir.Context | None = None) -> ir.Module:
    """Text, bytecode, or a portable artifact, which names StableHLO as its producer."""
    context = context or jaxlib_private.make_ir_context()
    if isinstance(source, bytes) and b"StableHLO_v" in source[:32]:
        module = mlir.deserialize_portable_artifact(source, context)
        if isinstance(module, ir.Module):
            return module
        source = module
    return ir.Module.parse(source, context)


def portable(text: str) -> bytes:
    """`text` in the encoding that later versions of jaxlib promise to read."""
    return bytes(mlir.serialize_portable_artifact(text, stablehlo.get_current_version()))


def functions(module: Any) -> dict[str, Any]:
    return {op.sym_name.value: op for op in module.body if op.operation.name == "func.func"}


def donations(function: Any) -> tuple[frozenset[int], dict[int, int]]:
    """The parameters that a function donates, and for each aliased result, its parameter."""
    donated, aliases = set(), {}
    for number, attributes in enumerate(function.attributes.get("arg_attrs") or ()):
        if ALIAS in attributes and isinstance(attributes[ALIAS], ir.IntegerAttr):
            aliases[attributes[ALIAS].value] = number
            donated.add(number)
        elif DONOR in attributes and str(attributes[DONOR]) == "true":
            donated.add(number)
    return frozenset(donated), aliases
