"""StableHLO, with or without kernels, as a JAX function."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import ad, batching, mlir

from fusetune_compiler import archive, jaxlib_private
from fusetune_compiler import stablehlo as modules
from fusetune_compiler.archive import LoadError
from fusetune_compiler.ir.types import DType

if TYPE_CHECKING:
    from fusetune_schemas.target import Target

__all__ = ["Function", "LoadError", "Program", "as_function", "load"]

Function = Callable[..., tuple[jax.Array, ...]]

_NO_OBJECTS: Mapping[str, bytes] = MappingProxyType({})
_DTYPES = {dtype.mlir: dtype.numpy for dtype in DType}
_WIDE = {dtype.numpy for dtype in (DType.S64, DType.U64, DType.F64, DType.C128)}


class Program:
    """A module whose kernels are linked. `platform`, if given, is the only one that it may run on."""

    def __init__(
        self,
        stablehlo: str | bytes,
        objects: Mapping[str, bytes] = _NO_OBJECTS,
        platform: str | None = None,
    ) -> None:
        if objects:
            from fusetune_compiler.cpu import link  # LLVM is slow to import, and only CPU kernels need it.

            for target, object_code in objects.items():
                link.register(target, object_code)
            _keep_freed_memory()
        if b"lapack_" in (stablehlo.encode() if isinstance(stablehlo, str) else stablehlo):
            jaxlib_private.initialise_lapack()
        module = modules.parse(stablehlo)
        main: Any = ir.SymbolTable(module.operation)["main"]
        self.stablehlo = stablehlo
        self.platform = platform
        self.parameters = tuple(map(_array, main.type.inputs))
        self.results = tuple(map(_array, main.type.results))
        self.donated = tuple(sorted(modules.donations(main)[0]))

    @cached_property
    def function(self) -> Function:
        """Flat arrays in, a tuple of arrays out. Arguments are checked once, while tracing."""
        jitted: Function = self._jit()
        if not self._is_wide:
            return jitted

        def in_64_bits(*arguments: Any) -> tuple[jax.Array, ...]:
            with jax.enable_x64(True):
                return jitted(*arguments)

        return in_64_bits

    def compile(self, compiler_options: Mapping[str, Any] | None = None) -> jax.stages.Compiled:
        """Compile now. A module with 64-bit parameters must then be called in JAX's x64 mode."""
        with jax.enable_x64(self._is_wide or jax.enable_x64.value):
            lowered = self._jit().lower(*(jax.ShapeDtypeStruct(p.shape, p.dtype) for p in self.parameters))
            return lowered.compile(dict(compiler_options or {}))  # type: ignore[no-any-return]

    def call(self, context: Any, arguments: Sequence[Any]) -> Any:
        """For a lowering rule: add this module to the one that is being built, and call it there."""
        outer = context.module_context
        module = modules.parse(self.stablehlo, outer.context)
        main: Any = ir.SymbolTable(module.operation)["main"]
        results = main.type.results
        name = jaxlib_private.merge_mlir_modules(outer.module, "tuned", module, dst_symtab=outer.symbol_table)
        return func.CallOp(results, ir.FlatSymbolRefAttr.get(name), arguments).results

    @property
    def _is_wide(self) -> bool:
        return any(array.dtype in _WIDE for array in (*self.parameters, *self.results))

    def _jit(self) -> Any:
        def tuned(*arguments: Any) -> tuple[jax.Array, ...]:
            return tuple(_call.bind(*self._checked(arguments), program=self))

        return jax.jit(tuned, donate_argnums=self.donated)

    def _checked(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Kernels trust their buffers' sizes, and XLA would check no more than the number of bytes."""
        if len(arguments) != len(self.parameters):
            hint = (
                "Pass *jax.tree.leaves(arguments)."
                if len(arguments) < len(self.parameters)
                else "jax.jit leaves unused arguments out of a module, unless it has keep_unused=True."
            )
            raise TypeError(
                f"The module takes {len(self.parameters)} arrays, but got {len(arguments)}. {hint}"
            )
        arrays = []
        for number, (argument, wanted) in enumerate(zip(arguments, self.parameters, strict=True)):
            if not isinstance(argument, jax.Array):
                raise TypeError(
                    f"Argument {number} is a {type(argument).__name__}. The module takes flat arrays: pass"
                    " *jax.tree.leaves(arguments)."
                )
            is_key = jax.numpy.issubdtype(argument.dtype, jax.dtypes.prng_key)
            arrays.append(jax.random.key_data(argument) if is_key else argument)
            given = jax.typeof(arrays[-1])
            if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
                hint = " Inside jit, 64-bit types need jax_enable_x64." if wanted.dtype in _WIDE else ""
                raise TypeError(
                    f"Argument {number} is {given.str_short()}, but the module was tuned for"
                    f" {wanted.str_short()}.{hint}"
                )
        return arrays


def as_function(stablehlo: str | bytes, objects: Mapping[str, bytes] = _NO_OBJECTS) -> Function:
    return Program(stablehlo, objects).function


def load(source: str | os.PathLike[str] | bytes) -> Function:
    """The module in a `.tuned` file. Raises `LoadError` if it is damaged, or cannot run on this machine."""
    tuned = archive.read(source if isinstance(source, bytes) else Path(source).read_bytes())
    target = tuned.config.target
    _check_hardware(
        target,
        has_kernels=any(fusion.knobs is not None for fusion in tuned.config.fusions) or bool(tuned.objects),
    )
    try:
        return Program(tuned.stablehlo, tuned.objects, target.platform).function
    except (ir.MLIRError, RuntimeError, ValueError) as error:
        message = f"JAX {jax.__version__} cannot load this module, tuned with jaxlib {target.jaxlib}: {error}"
        raise LoadError(message) from error


def _keep_freed_memory() -> None:
    """glibc keeps free memory up to twice the largest block that it has seen freed. Past that it gives a
    call's buffers back, and the next call faults them in again, which can cost more than the kernels save.
    So it is shown a block of the largest size that counts, which nothing touches."""
    np.empty(31 << 20, np.uint8)


def _check_hardware(target: "Target", *, has_kernels: bool) -> None:
    tuned_for = f"The module was tuned for {target.device} ({target.architecture})"
    try:
        device = jax.devices(target.platform.value)[0]
    except RuntimeError as error:
        raise LoadError(f"{tuned_for}, and JAX has no {target.platform} device here.") from error
    if not has_kernels:
        return
    if target.platform == "cuda":
        here = f"sm_{device.compute_capability.replace('.', '')}"
        if here != target.architecture:
            raise LoadError(f"{tuned_for}, and this GPU is {here}. Tune it for this GPU.")
        return

    from fusetune_compiler.cpu import host

    if _system(host.triple()) != _system(target.architecture):
        raise LoadError(f"{tuned_for}, and this machine is {host.triple()}. Tune it for this machine.")
    if missing := sorted(set(target.features) - host.features()):
        raise LoadError(
            f"{tuned_for}, and this processor lacks {', '.join(missing)}. Tune it for this machine."
        )


def _system(triple: str) -> tuple[str, ...]:
    """A triple without its vendor and its system's version, neither of which object code depends on."""
    architecture, *rest = triple.split("-")
    return architecture, *(part.rstrip("0123456789.") for part in rest[1:])


def _array(tensor: Any) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(tuple(tensor.shape), _DTYPES[str(tensor.element_type)])


def _lower(context: Any, *arguments: Any, program: Program) -> Any:
    outer = context.module_context
    if program.platform and set(outer.platforms) != {program.platform}:
        raise LoadError(
            f"The module was tuned for {program.platform}, but is called on {', '.join(outer.platforms)}."
            " Place its arguments with jax.device_put."
        )
    return program.call(context, arguments)


def _differentiate(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "A tuned module cannot be differentiated: its kernels have no derivatives. Tune the gradient itself,"
        " as in fusetune.jit(jax.grad(f))."
    )


def _map(arguments: Sequence[Any], axes: Sequence[int | None], *, program: Program) -> Any:
    """Kernels are compiled for one shape, so a batch is a loop."""
    mapped = {n: jax.numpy.moveaxis(arguments[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(
        lambda rows: _call.bind(*(rows.get(n, whole) for n, whole in enumerate(arguments)), program=program),
        mapped,
    )
    return results, [0] * len(results)


def _run_without_jit(*arguments: Any, program: Program) -> Any:
    with jax.disable_jit(False):
        return program.function(*arguments)


_call = Primitive("fusetune")
_call.multiple_results = True
_call.def_impl(_run_without_jit)
_call.def_abstract_eval(lambda *_, program: program.results)
mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _differentiate
batching.primitive_batchers[_call] = _map
