"""Every private name of JAX and jaxlib that we use. These hold from jax 0.10.2 to 0.12."""

from typing import Any

from jax._src.interpreters.mlir import make_ir_context, merge_mlir_modules
from jaxlib import _hlo  # type: ignore[attr-defined]

__all__ = [
    "hlo_header",
    "hlo_program_shape",
    "hlo_text_to_proto",
    "initialise_lapack",
    "make_ir_context",
    "merge_mlir_modules",
]


def hlo_text_to_proto(text: str) -> bytes:
    return bytes(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def hlo_header(proto: bytes) -> str:
    """The first line of the module's text. The bindings show aliases and donors nowhere else."""
    options = _hlo.HloPrintOptions()
    options.print_metadata = options.print_large_constants = options.print_backend_config = False
    text: str = _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options)
    return text.partition("\n")[0]


def hlo_program_shape(proto: bytes) -> tuple[list[Any], Any]:
    """The shapes of the parameters and of the result, as the module's header declares them."""
    shape = _hlo.XlaComputation(proto).program_shape()
    return shape.parameter_shapes(), shape.result_shape()


def initialise_lapack() -> None:
    """JAX does this while it lowers a LAPACK call. Without it, a call lowered elsewhere segfaults."""
    from jaxlib.cpu import _lapack

    _lapack.initialize()
