"""`jax.jit`, served by tuned modules.

The function that `jit` returns is a real `jax.jit`, so calls take JAX's own fast path. Its body is one
primitive, whose lowering rule chooses between the tuned module and the function as written.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, overload

import jax

from fusetune.jitting.lookup import Policy
from fusetune.jitting.staging import stage

_ARGUMENT_OPTIONS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    wait: bool = False,
    server: str | None = None,
    budget: float | None = None,
    **options: Any,
) -> jax.stages.Wrapped: ...


@overload
def jit(
    *, wait: bool = False, server: str | None = None, budget: float | None = None, **options: Any
) -> Callable[[Callable[..., Any]], jax.stages.Wrapped]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    wait: bool = False,
    server: str | None = None,
    budget: float | None = None,
    **options: Any,
) -> Any:
    """`jax.jit(function, **options)`, which runs the tuned module wherever the cache has one.

    On a miss it asks for tuning and runs stock XLA, or with `wait` blocks until the tuning is done.
    `server` defaults to FUSETUNE_SERVER; without either, this machine tunes. `budget` is in seconds.
    """
    if function is None:
        return functools.partial(jit, wait=wait, server=server, budget=budget, **options)
    if not callable(function):
        raise TypeError(f"Expected a callable value, got {function!r}")
    if budget is not None and not 0 < budget < float("inf"):
        raise ValueError(f"The budget is a positive number of seconds, not {budget}.")
    policy = Policy(wait, server, budget)
    name = _name(function)
    # It takes the function's arguments and does nothing, so JAX can say which of them are donated.
    probe = _like(function, lambda *_, **__: None)
    probe = jax.jit(probe, **{key: options[key] for key in _ARGUMENT_OPTIONS if key in options})

    def traced(*args: Any, **kwargs: Any) -> Any:
        arguments = [leaf for leaf in jax.tree.leaves((args, kwargs)) if isinstance(leaf, jax.core.Tracer)]
        if jax.config.values["jax_disable_jit"] or not arguments:
            return function(*args, **kwargs)
        donated = _donated(probe, arguments, args, kwargs)
        return stage(lambda: function(*args, **kwargs), name, arguments, donated, policy)

    return jax.jit(_like(function, traced), **options)


def _donated(probe: Any, arguments: list[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
    infos = jax.tree.leaves(probe.trace(*args, **kwargs).args_info)
    return [argument for argument, info in zip(arguments, infos, strict=True) if info.donated]


def _name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def _like(function: Callable[..., Any], body: Callable[..., Any]) -> Any:
    """`body` with the name and the signature of `function`, which may be any callable."""
    functools.update_wrapper(body, function, updated=())
    body.__name__ = _name(function)
    return body
