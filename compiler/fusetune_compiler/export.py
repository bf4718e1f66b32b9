"""A tuned module as a `jax.export` artifact, for programs that do not have fusetune."""

import jax

from fusetune_compiler import archive
from fusetune_compiler.cuda.custom_call import TARGET
from fusetune_compiler.runtime import LoadError, Program


def export(tuned_file: bytes) -> bytes:
    """What `jax.export.deserialize` reads. No GPU is needed to make it. Raises `LoadError`."""
    tuned = archive.read(tuned_file)
    if tuned.objects:
        raise LoadError("CPU kernels cannot be exported: fusetune must link them. Use fusetune.load.")
    platform = tuned.config.target.platform
    program = Program(tuned.stablehlo, platform=platform)
    # JAX promises no stability for XLA's PTX call, and so refuses it unless told otherwise.
    allowed = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
    with jax.enable_x64(True):
        function = jax.jit(program.function, donate_argnums=program.donated, keep_unused=True)
        shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in program.parameters)
        exported = jax.export.export(function, platforms=[platform.value], disabled_checks=allowed)(*shapes)
    return bytes(exported.serialize())
