"""Evaluates a formula in NumPy, with no schedule and no generated code."""

import numpy as np

from fusetune_compiler.ir.graph import Node, parameter
from fusetune_compiler.ir.types import TensorType
from fusetune_compiler.tiles.formula import formula
from fusetune_compiler.tiles.terms import (
    Apply,
    Argument,
    Constant,
    Index,
    Load,
    Reduction,
    Result,
    Within,
    walk,
)
from tests.compiler.indexing.helpers import evaluate
from tests.conformance.bounded import elementwise, exact
from tests.conformance.case import Case
from tests.conformance.runner import as_one_fusion


def body(signature, function):
    """The function as the body of one fusion."""
    fusion = as_one_fusion(Case("", signature, function).module().graph).results[0].operands[0]
    return fusion.regions[0]


def interpret(fusion, arrays):
    """Fails unless each element of each output is written once. Reductions run in a shuffled order."""
    written = formula(fusion)
    flat = {buffer: exact(array).value.ravel() for buffer, array in zip(written.inputs, arrays, strict=True)}
    outputs = []
    for output in written.outputs:
        updated = written.updates.get(output.number)
        values = exact(
            np.zeros(output.type.shape, output.type.dtype.numpy) if updated is None else arrays[updated]
        ).value.flatten()
        writes = np.zeros(len(values), int)
        for store in (each for each in written.stores if each.buffer is output):
            scope = _Scope(flat, list(store.axes))
            offsets, stored = np.broadcast_arrays(scope.index(store.offset), scope.value(store.value))
            values[offsets] = stored
            np.add.at(writes, offsets, 1)
        assert writes.max() == 1
        assert updated is not None or writes.all()
        outputs.append(values.reshape(output.type.shape))
    return outputs


def _apply(term, operands):
    types = tuple(parameter(TensorType(each.dtype)) for each in term.arguments)
    node = Node(term.op, types, TensorType(term.dtype), {"direction": term.direction})
    return elementwise(node, [exact(each) for each in np.broadcast_arrays(*operands)]).value


def _constant(term):
    return exact(np.frombuffer(term.bits, term.dtype.numpy)[0]).value


class _Scope:
    """Values are arrays with a dimension for each of `axes`."""

    def __init__(self, buffers, axes):
        self._buffers = buffers
        self._axes = axes
        self._positions = dict(
            zip(axes, np.indices([axis.extent for axis in axes], sparse=True), strict=True)
        )
        self._values = {}

    def index(self, expr):
        return np.asarray(evaluate(expr, self._positions, lambda source, _: self.value(source)))

    def value(self, term):
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def _compute(self, term):
        match term:
            case Constant():
                return _constant(term)
            case Index():
                return self.index(term.expr).astype(term.dtype.numpy)
            case Within(constraint):
                return (constraint.low <= self.index(term.expr)) & (self.index(term.expr) <= constraint.high)
            case Load(buffer, offset):
                return self._buffers[buffer].take(self.index(offset), mode="wrap")
            case Apply():
                return _apply(term, [self.value(each) for each in term.arguments])
            case Result(reduction, position):
                return self.value(reduction)[position]
            case Reduction():
                return self._reduce(term)
        raise NotImplementedError(term)

    def _reduce(self, reduction):
        free = [axis for axis in self._axes if axis in reduction.axes]
        inner = _Scope(self._buffers, [*reduction.bound, *free])
        shape = [axis.extent if axis in free else 1 for axis in self._axes]
        whole = [axis.extent for axis in (*reduction.bound, *free)]
        rows = [np.broadcast_to(inner.value(each), whole).reshape(-1, *shape) for each in reduction.values]
        rows = [
            np.concatenate([row, np.broadcast_to(_constant(identity), (1, *shape))])
            for row, identity in zip(rows, reduction.reducer.identity, strict=True)
        ]
        order = np.random.default_rng(0).permutation(len(rows[0]))
        rows = [row[order] for row in rows]
        while half := len(rows[0]) // 2:
            given = [*(row[:half] for row in rows), *(row[-half:] for row in rows)]
            values = {}
            for term in walk(reduction.reducer.results):
                is_given = isinstance(term, Argument)
                values[term] = (
                    given[term.position]
                    if is_given
                    else _apply(term, [values[each] for each in term.arguments])
                )
            rows = [
                np.concatenate([values[result], row[half:-half]])
                for result, row in zip(reduction.reducer.results, rows, strict=True)
            ]
        return [row[0] for row in rows]
