"""Files that `jax.export` serialises."""

from dataclasses import replace

import jax
import numpy as np

from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.mlir import MAGIC, read_mlir
from fusetune_compiler.ingest.types import dtype_of_numpy
from fusetune_compiler.ir.graph import Graph, Module, parameter
from fusetune_compiler.ir.types import TensorType
from fusetune_schemas.errors import ErrorCode, Refusal


def is_exported(data: bytes) -> bool:
    """The format has no signature. It is a flatbuffer, which opens with a short offset, around bytecode."""
    return data[1:4] == b"\0\0\0" and MAGIC in data


def read_exported(data: bytes) -> Module:
    with guards.blaming("The jax.export file is cut off, damaged, or from a newer JAX"):
        exported = jax.export.deserialize(bytearray(data))
    guards.check_devices(exported.nr_devices, "devices")
    if len(exported.platforms) > 1:
        message = f"The module is exported for {', '.join(exported.platforms)}. Export it for one platform."
        raise Refusal(ErrorCode.INVALID_MODULE, message)
    module = read_mlir(exported.mlir_module_serialized)

    # Exporting drops unused arguments from the StableHLO, but callers still pass them.
    kept = exported.module_kept_var_idx
    used = dict(zip(kept, module.graph.parameters, strict=True))
    parameters = tuple(
        used.get(number) or parameter(_type(array)) for number, array in enumerate(exported.in_avals)
    )
    return replace(
        module,
        graph=Graph(parameters, module.graph.results),
        donated=frozenset(kept[number] for number in module.donated),
        aliases={result: kept[number] for result, number in module.aliases.items()},
    )


def _type(array: jax.core.ShapedArray) -> TensorType:
    if not all(isinstance(extent, int) for extent in array.shape):
        raise guards.dynamic(str(array))
    if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        bits = jax.eval_shape(jax.random.key_data, array)
        return TensorType(dtype_of_numpy(bits.dtype), bits.shape)
    return TensorType(dtype_of_numpy(np.dtype(array.dtype)), array.shape)
