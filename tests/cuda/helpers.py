"""GPUs that are not there, and kernels for them."""

import re
from functools import cache

import jax
import jax.numpy as jnp

from fusetune_compiler import archive
from fusetune_compiler.cuda.assemble import Ptx, assemble
from fusetune_compiler.cuda.backend import CudaBackend
from fusetune_compiler.cuda.gpu import Gpu
from fusetune_compiler.emit import to_stablehlo, with_kernels
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.passes.pipeline import optimise
from fusetune_schemas.config import Timing, TunedConfig
from fusetune_schemas.target import Target
from tests.compiler.helpers import trace
from tests.conformance import bounded
from tests.conformance.reference import Reference
from tests.conformance.runner import as_one_fusion, nodes

H100, A100 = Gpu(90, 132), Gpu(80, 108)
SMALL = Gpu(90, 3)
"""So few multiprocessors that small cases get the schedules of large ones."""

assembled = cache(assemble)


def compiling(gpu):
    """A back end that assembles in this process."""
    return CudaBackend(gpu, assembler=assembled)


def rendering(gpu):
    """A back end that stops at the source, and so needs no Triton."""
    return CudaBackend(gpu, assembler=lambda _: Ptx("", 0, 0, 0))


def fusion_of(module):
    """All of a module as one fusion."""
    return next(node for node in as_one_fusion(module.graph).nodes if node.op is Op.FUSION).regions[0]


def traced(function, signature, **jit_options):
    """For arguments such as `bf16[8,128] s32[]`, which may be too large to draw."""
    shapes = [
        jax.ShapeDtypeStruct(tuple(int(n) for n in shape.split(",") if n), DType[dtype.upper()].numpy)
        for dtype, shape in re.findall(r"(\w+)\[(.*?)\]", signature)
    ]
    with jax.enable_x64("64[" in signature):
        return trace(function, *shapes, **jit_options)


def diffusion(u, steps=2):
    for _ in range(steps):
        u = u + 0.1 * sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(u.ndim))
    return u


def standardised(x, axes=(0,)):
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    centred = wide - wide.mean(axes, keepdims=True)
    return (centred * jax.lax.rsqrt(wide.var(axes, keepdims=True) + 1e-5)).astype(x.dtype)


def first_kernel(backend, fusion, **knobs):
    space = backend.space(fusion)
    return space.compile({**space.seeds()[0], **knobs})


def rewritten(module, backend):
    """`module` with the first seed of each of its fusions."""
    cut, _ = optimise(module, backend.machine)
    bodies = {
        fingerprint(node.regions[0]): node.regions[0] for node in nodes(cut.graph) if node.op is Op.FUSION
    }
    return with_kernels(cut, {key: first_kernel(backend, fusion) for key, fusion in bodies.items()})


class Rescaling(Reference):
    """Online rescaling rounds a softmax's weights before it divides them by their sum, not after. That is one
    rounding all the same, but it may fall the other way."""

    def _node(self, node, operands):
        if node.op is Op.CONVERT and node.dtype.is_float and node.dtype.bytes == 2:
            (source,) = node.operands
            if source.op is Op.DIVIDE and source.operands[0].op is Op.EXP:
                return bounded.rounded(operands[0].value, operands[0].error, node.dtype, units=0)
        return super()._node(node, operands)


REFERENCE = Rescaling(tf32=True)


def tuned_file(module, target=None, objects=None):
    """A `.tuned` file that holds `module`, and no measurement."""
    never = Timing(median=1.0, low=1.0, high=1.0, samples=0)
    config = TunedConfig(
        id="0" * 32,
        name="test",
        fingerprint="0" * 64,
        target=target
        or Target(platform="cuda", device="H100", jaxlib=jax.lib.__version__, architecture="sm_90"),
        outcome="tuned",
        speedup=1.0,
        stock=never,
        tuned=never,
        stock_peak_bytes=0,
        tuned_peak_bytes=0,
        fusions=(),
        budget=1.0,
        complete=True,
        tuning_seconds=0.0,
    )
    return archive.write(config, to_stablehlo(module), objects or {}, {})
