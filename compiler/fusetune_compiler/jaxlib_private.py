"""Every private name of JAX and jaxlib that we use. These hold from jax 0.10.2 to 0.12."""

from typing import Any

from jax._src.interpreters.mlir import make_ir_context, merge_mlir_modules
from jax._src.interpreters.partial_eval import DynamicJaxprTrace
from jaxlib import _hlo  # type: ignore[attr-defined]

__all__ = [
    "hlo_header",
    "hlo_program_shape",
    "hlo_text_to_proto",
    "initialise_lapack",
    "is_for_one_device",
    "is_staging",
    "jit_parameters",
    "make_ir_context",
    "merge_mlir_modules",
    "rule_tables",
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


def is_staging(trace: Any) -> bool:
    """Whether `trace` only records operations, as `jit` and `scan` do, and does not transform them."""
    return isinstance(trace, DynamicJaxprTrace)


def jit_parameters(traced: Any) -> dict[str, Any]:
    """What JAX's `jit` primitive is bound with, to call a traced function."""
    return dict(traced._params)


def rule_tables() -> list[dict[Any, Any]]:
    """The rules, by primitive, of the transformations that walk a jaxpr without binding its equations."""
    from jax._src import checkify
    from jax._src.interpreters import ad

    return [ad.fancy_transposes, checkify.error_checks]


def is_for_one_device(context: Any) -> bool:
    """Whether the module of a lowering rule's `context` is to run in this process, on one device."""
    module = context.module_context
    return not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 0) == 1
