"""From a submitted module, in any form, to a `Module`."""

from dataclasses import replace

from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.exported import is_exported, read_exported
from fusetune_compiler.ingest.hlo import is_hlo_text, read_hlo_proto, read_hlo_text
from fusetune_compiler.ingest.mlir import is_mlir_bytecode, is_mlir_text, read_mlir
from fusetune_compiler.ingest.text import decode
from fusetune_compiler.ir.graph import Module
from fusetune_schemas.errors import ErrorCode, Refusal

_FORMS = "HLO text, an HLO proto, StableHLO as text or bytecode, or a jax.export file"


def ingest(data: bytes) -> Module:
    """Raises `Refusal` with the cause. XLA's parsers can abort or hang, so call this in a sandbox."""
    guards.check_length(data)
    module = _read(data)
    guards.check_module(module)
    return replace(module, donated=module.donated | frozenset(module.aliases.values()))


def _read(data: bytes) -> Module:
    if is_mlir_bytecode(data):
        return read_mlir(data)
    if is_exported(data):
        return read_exported(data)
    text = decode(data)
    if text is None:
        if data.startswith(b"\n"):  # The tag of a proto's first field.
            return read_hlo_proto(data)
    elif not text.strip():
        raise Refusal(ErrorCode.INVALID_MODULE, f"The module is empty. Submit {_FORMS}.")
    elif is_mlir_text(text):
        return read_mlir(text)
    elif is_hlo_text(text):
        return read_hlo_text(text)
    raise Refusal(ErrorCode.INVALID_MODULE, f"This is not {_FORMS}. It starts with {data[:40]!r}.")
