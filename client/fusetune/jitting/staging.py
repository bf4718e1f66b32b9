"""A function's body as one primitive: JAX's `jit` primitive in all but its lowering."""

import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.extend import core
from jax.extend.core.primitives import jit_p
from jax.interpreters import mlir

from fusetune.jitting import closures
from fusetune.jitting.lookup import Policy, find, warn_once
from fusetune_compiler import jaxlib_private


@dataclass(frozen=True, eq=False, repr=False)
class Site:
    """A function of flat arrays that closes over nothing, and how to find its tuned module."""

    traced: jax.stages.Traced
    policy: Policy

    def __repr__(self) -> str:
        return repr(self.policy)


def stage(
    call: Callable[[], Any], name: str, arguments: Sequence[Any], donated: Sequence[Any], policy: Policy
) -> Any:
    """The result of `call`, which closes over the tracers `arguments`."""
    trees = []

    def flat_call() -> list[Any]:
        leaves, tree = jax.tree.flatten(call())
        trees.append(tree)
        return leaves

    # All that the call reads becomes a constant of this jaxpr: arguments and closed-over arrays alike.
    closed = closures.surfaced(jax.make_jaxpr(flat_call)())
    if closed.effects or not closed.out_avals or closed.jaxpr.is_high:
        return jax.tree.unflatten(trees[0], core.jaxpr_as_fun(closed)())

    # Parameters come in the order of the arguments, as they do in the module that `jax.jit` lowers.
    places = {id(argument): place for place, argument in enumerate(arguments)}
    order = sorted(range(len(closed.consts)), key=lambda n: places.get(id(closed.consts[n]), len(places)))
    operands = [closed.consts[n] for n in order]

    def body(*parameters: Any) -> Any:
        by_number = dict(zip(order, parameters, strict=True))
        return jax.core.eval_jaxpr(closed.jaxpr, [by_number[n] for n in range(len(order))])

    body.__name__ = name
    given_up = set(map(id, donated))
    donate = [number for number, operand in enumerate(operands) if id(operand) in given_up]
    traced = jax.jit(body, donate_argnums=donate, keep_unused=True).trace(*map(jax.typeof, operands))
    # JAX looks into a jaxpr among the parameters, to see which devices the function needs.
    results = _call.bind(*operands, jaxpr=traced.jaxpr, site=Site(traced, policy))
    return jax.tree.unflatten(trees[0], results)


def _as_jit(rule: Callable[..., Any], *arguments: Any, jaxpr: Any, site: Site) -> Any:
    return rule(*arguments, **jaxlib_private.jit_parameters(site.traced))


class _Call(core.Primitive):
    multiple_results = True

    def bind_with_trace(self, trace: Any, operands: Any, types: Any, parameters: Any, /) -> Any:
        """Any transformation, `grad` and `vmap` among them, sees a plain `jit` of the function."""
        if jaxlib_private.is_staging(trace):
            return core.Primitive.bind_with_trace(self, trace, operands, types, parameters)
        with core.set_current_trace(trace):
            return _as_jit(jit_p.bind, *operands, **parameters)


def _lower(context: Any, *operands: Any, jaxpr: Any, site: Site) -> Any:
    name, platforms = site.traced.fun_name, context.module_context.platforms
    if len(platforms) == 1 and jaxlib_private.is_for_one_device(context) and not _is_submitting.get():
        if closures.hides_arrays(jaxpr):
            warn_once(
                f"{name} is not tuned, since its module would carry data: inside a loop, a branch or a"
                " custom derivative, it calls a jitted function that closes over an array. Pass that array"
                " as an argument."
            )
        elif program := find(_text(site.traced, platforms[0]), name, platforms[0], site.policy):
            return program.call(context, operands)
    return mlir.lower_fun(core.jaxpr_as_fun(jaxpr), multiple_results=True)(context, *operands)


def _text(traced: jax.stages.Traced, platform: str) -> bytes:
    """The module to tune. It has no source paths, and any `fusetune.jit` inside it stays as written."""
    token = _is_submitting.set(True)
    try:
        # Whatever lowering warns of, such as an unusable donation, the caller's own lowering does too.
        with warnings.catch_warnings(action="ignore"):
            return str(traced.lower(lowering_platforms=(platform,)).as_text()).encode()
    finally:
        _is_submitting.reset(token)


_is_submitting = ContextVar("is_submitting", default=False)
_call: core.Primitive = _Call("fusetune_jit")
_call.def_abstract_eval(lambda *_, jaxpr, site: jaxpr.out_avals)
mlir.register_lowering(_call, _lower)
for _rules in jaxlib_private.rule_tables():
    _rules[_call] = partial(_as_jit, _rules[jit_p])
