"""This machine's own device, through XLA. `make gpu-check` runs the check_*.py files on it."""

from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.emit import call_kernel, to_stablehlo
from fusetune_compiler.ir.graph import Graph, Module, parameter
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.runtime import as_function
from fusetune_schemas.target import Platform
from fusetune_worker.verify.guard import guarded
from tests.conformance.runner import Device
from tests.cuda.helpers import REFERENCE

TARGET = local_targets()[0]
BACKEND = open_backend(TARGET)
ON_GPU = TARGET.platform is Platform.CUDA

gpu_only = pytest.mark.skipif(not ON_GPU, reason="the CPU has nothing like it")


@cache
def _dtype(numpy):
    return next(dtype for dtype in DType if dtype.numpy == numpy)


def _parameters(arrays):
    return tuple(parameter(TensorType(_dtype(array.dtype), array.shape)) for array in arrays)


def execute(kernel, inputs, buffers, aliases):
    """With poisoned and guarded buffers; or, if an output may take a buffer that its call reads, in place."""
    parameters, outputs = _parameters(inputs), _parameters(buffers[: len(buffers) - len(kernel.scratch)])
    shared = {
        output: source
        for output, source in aliases.items()
        if any(source in call.reads and len(inputs) + output in call.writes for call in kernel.calls)
    }
    if shared:
        results = call_kernel(kernel, parameters, [output.type for output in outputs], shared)
        function = as_function(to_stablehlo(Module(Graph(parameters, results))), kernel.objects)
    else:
        function = guarded(SimpleNamespace(parameters=parameters, results=outputs), kernel)
    with jax.enable_x64(True):
        return [np.asarray(result) for result in function(*jax.device_put(list(inputs)))]


DEVICE = Device(BACKEND, execute, REFERENCE) if ON_GPU else Device(BACKEND, execute)
