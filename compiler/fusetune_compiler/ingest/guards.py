"""What is refused, and in which words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jax.extend.mlir import ir

from fusetune_compiler.ingest import limits
from fusetune_compiler.ingest.locations import located
from fusetune_compiler.ir.build import splat
from fusetune_compiler.ir.graph import Module, literal
from fusetune_compiler.ir.ops import Op
from fusetune_schemas.errors import ErrorCode, Refusal

IDENTITY_CALLS = frozenset({"Sharding", "LayoutConstraint", "xla.sdy.FuncResultSharding"})
"""Hints to the compiler, which return their operands."""

# Any other custom call could run code of the submitter's choosing, or none that exists here.
_ALLOWED_CALLS = re.compile(
    r"lapack_[sdcz]\w+_ffi|tridiagonal_solve_perturbed_ffi|(cpu|cu)_(lgamma|digamma)_ffi"
    r"|TopK|ApproxTopK|Qr|Eigh|ProductOfElementaryHouseholderReflectors"
    r"|cu(solver|sparse|blas)_\w+_ffi|cu_(threefry2x32|lu_pivots_to_permutation|cholesky_update)(_ffi)?"
)
_COMPILERS_OWN_CALLS = ("__cublas", "__cudnn", "__onednn", "__triton", "__xla_cpu", "__cub$")
_HOST_OPS = frozenset({"infeed", "outfeed", "send", "recv", "xla.rng_get_and_update_state"})
_DEVICE_LISTS = ("replica_groups", "source_target_pairs")
_DIALECTS = frozenset({"stablehlo", "chlo", "mhlo"})


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn whatever a parser raises into a refusal that quotes it."""
    try:
        yield
    except MemoryError:
        raise
    except ir.MLIRError as error:
        if not error.error_diagnostics:
            raise Refusal(ErrorCode.INVALID_MODULE, f"{what}: {error.message}") from error
        first = error.error_diagnostics[0]  # The others follow from it.
        refusal = Refusal(ErrorCode.INVALID_MODULE, f"{what}: {first.message:.600}")
        raise located(refusal, first.location) from error
    except Exception as error:
        lines = re.sub(r"^[A-Z_]+: (Syntax error .*\n)?", "", str(error)).strip().splitlines()
        detail = "\n".join(line[:300] for line in lines[:6])
        detail = re.sub(r"was parsing (\d+):(\d+)", r"line \1, column \2", detail)
        raise Refusal(ErrorCode.INVALID_MODULE, f"{what}: {detail}") from error


def optimized(cause: str) -> Refusal:
    return Refusal(
        ErrorCode.OPTIMIZED_MODULE,
        f"{cause} XLA has already optimised this module for a device. Submit the dump's"
        " before_optimizations file instead.",
    )


def dynamic(what: str) -> Refusal:
    return Refusal(
        ErrorCode.DYNAMIC_SHAPE,
        f"The shape of {what:.120} is dynamic. Kernels are tuned for fixed shapes: lower the program once"
        " for each.",
    )


def check_length(data: bytes) -> None:
    if len(data) > limits.MAX_BYTES:
        raise Refusal(
            ErrorCode.TOO_LARGE,
            f"The module has {len(data):,} bytes; the limit is {limits.MAX_BYTES:,}. Pass weights as"
            " arguments, not as constants.",
        )


def check_instructions(count: int) -> None:
    if count > limits.MAX_INSTRUCTIONS:
        message = (
            f"With calls inlined, the module passes the limit of {limits.MAX_INSTRUCTIONS:,} instructions."
        )
        raise Refusal(ErrorCode.TOO_LARGE, message)


def check_nesting(depth: int) -> None:
    if depth > limits.MAX_NESTING:
        message = f"Calls and regions are recursive, or nested deeper than the limit of {limits.MAX_NESTING}."
        raise Refusal(ErrorCode.TOO_LARGE, message)


def check_devices(count: int, what: str) -> None:
    if count > 1:
        raise _several_devices(f"The module is for {count} {what}.")


def check_operation(name: str, attributes: Any) -> None:
    """Refuse an op that must not, or cannot, be handed to XLA as it is."""
    dialect, _, short = name.partition(".")
    if short == "manual_computation":
        raise _several_devices("The module uses shard_map.")
    if dialect not in _DIALECTS:
        raise Refusal(ErrorCode.FORBIDDEN_OPERATION, f"{name:.80} is not a StableHLO operation.")
    if short in _HOST_OPS or short.startswith("async_"):
        message = f"{short} reaches outside the module. Pass data as arguments and results instead."
        raise Refusal(ErrorCode.FORBIDDEN_OPERATION, message)
    for key in _DEVICE_LISTS:
        # An empty list means all devices, and a proto does not say how many there are.
        if key in attributes and not str(attributes[key]).startswith("dense<0>"):
            raise _several_devices(f"{short} is a collective over several devices.")
    if short == "custom_call":
        _check_custom_call(attributes["call_target_name"].value)


def check_module(module: Module) -> None:
    graph = module.graph
    if not graph.results:
        raise Refusal(ErrorCode.INVALID_MODULE, "The module returns nothing, so there is nothing to tune.")
    size = sum(node.type.bytes for node in (*graph.parameters, *graph.results))
    if size > limits.MAX_SIGNATURE_BYTES:
        raise Refusal(
            ErrorCode.TOO_LARGE,
            f"The parameters and results take {size / 2**30:,.0f} GiB of memory; the limit is"
            f" {limits.MAX_SIGNATURE_BYTES >> 30:,} GiB.",
        )
    taken = set()
    for result, donor in module.aliases.items():
        if (
            donor in taken
            or not 0 <= result < len(graph.results)
            or graph.results[result].type.bytes != graph.parameters[donor].type.bytes
        ):
            message = f"Result {result} cannot take the buffer of parameter {donor}, as the module asks."
            raise Refusal(ErrorCode.INVALID_MODULE, message)
        taken.add(donor)
    for node in graph.nodes:
        if node.op is Op.WHILE and (condition := splat(node.regions[0].results[0])) and literal(condition):
            message = f"The while loop {node.name!r:.80} never ends: its condition is the constant true."
            raise Refusal(ErrorCode.TIMEOUT, message)


def _check_custom_call(target: str) -> None:
    if _ALLOWED_CALLS.fullmatch(target):
        return
    call = f"The custom call {target!r:.80}"
    if target.startswith(_COMPILERS_OWN_CALLS):
        raise optimized(f"{call} is XLA's own.")
    if target.startswith(("SPMD", "xla.sdy.")):
        raise _several_devices(f"{call} partitions the program.")
    if "callback" in target:
        raise Refusal(
            ErrorCode.FORBIDDEN_OPERATION,
            f"{call} is a Python callback, which exists only in the process that lowered it. Remove"
            " jax.debug.print, pure_callback and io_callback from the function.",
        )
    raise Refusal(
        ErrorCode.FORBIDDEN_OPERATION,
        f"{call} is not on the allow-list, which holds JAX's linear algebra, gamma functions, top-k and"
        " sharding hints. Tune the code around it as separate functions.",
    )


def _several_devices(cause: str) -> Refusal:
    return Refusal(ErrorCode.SEVERAL_DEVICES, f"{cause} Submit a program that runs on one device.")
