"""Finds the arrays that a function closes over, so that none of them is ever part of a submitted module.

Tracing lifts them out of loops and branches. It leaves them inside a nested `jit`.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.core.primitives import jit_p

from fusetune_compiler.ir.graph import postorder


def surfaced(closed: Any) -> Any:
    """`closed`, with each `jit` that holds arrays inlined, so that they join its own constants."""
    if not any(map(_should_inline, closed.eqns)):
        return closed
    return jax.make_jaxpr(lambda: _evaluate(closed))()


def hides_arrays(jaxpr: Any) -> bool:
    """Whether lowering `jaxpr` would write an array, other than a scalar, into the module."""
    return any(np.ndim(value) for each in postorder([jaxpr], _nested) for value in _values(each))


def _values(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    atoms = (*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars)
    yield from (atom.val for atom in atoms if isinstance(atom, core.Literal))


def _nested(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for each in parameter if isinstance(parameter, tuple) else (parameter,):
                if isinstance(each, core.Jaxpr | core.ClosedJaxpr):
                    yield each


def _should_inline(equation: Any) -> bool:
    if equation.primitive is not jit_p:
        return False
    shardings = (*equation.params["in_shardings"], *equation.params["out_shardings"])
    is_placed = any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)
    return not is_placed and hides_arrays(equation.params["jaxpr"])


def _evaluate(closed: Any, *arguments: Any) -> Any:
    equations = [each.replace(primitive=_inline) if _should_inline(each) else each for each in closed.eqns]
    return jax.core.eval_jaxpr(closed.jaxpr.replace(eqns=equations), closed.consts, *arguments)


class _Inline(core.Primitive):
    multiple_results = True

    def bind(self, *operands: Any, jaxpr: Any, **_: Any) -> Any:
        return _evaluate(jaxpr, *operands)


_inline = _Inline("inline")
