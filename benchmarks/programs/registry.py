"""The programs, each with its argument shapes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Function = Callable[..., Any]

PROGRAMS: dict[str, tuple[Function, tuple[Any, ...]]] = {}


def array(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def program(*arguments: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PROGRAMS[function.__name__] = function, arguments
        return function

    return register
