"""Index expressions and maps, evaluated point by point."""

import numpy as np

from fusetune_compiler.indexing.expr import Quotient, Remainder, Variable


def evaluate(expr, values, read=None):
    """`values` has an array for each variable. `read(source, index)` gives a run-time integer."""

    def of(atom):
        match atom:
            case Variable():
                return values[atom]
            case Quotient(dividend, divisor):
                return evaluate(dividend, values, read) // divisor
            case Remainder(dividend, divisor):
                return evaluate(dividend, values, read) % divisor
        given = read(atom.source, tuple(evaluate(each, values, read) for each in atom.index))
        return np.clip(np.asarray(given, float), 0, atom.limit).astype(int)

    return sum((of(atom) * factor for atom, factor in expr.terms), expr.constant)


def relation(indexing, target, arrays):
    """The pairs of flat indices that a map relates. `arrays` holds the nodes that it reads at run time."""

    def read(source, index):
        # An index outside its tensor belongs to a point that the constraints rule out.
        return arrays[source][tuple(np.clip(i, 0, n - 1) for i, n in zip(index, source.shape, strict=True))]

    variables = (*indexing.dimensions, *indexing.ranges)
    extents = [variable.extent for variable in variables]
    values = dict(zip(variables, np.indices(extents), strict=True))
    holds = np.ones(extents, bool)
    for constraint in indexing.constraints:
        value = evaluate(constraint.expr, values, read)
        holds &= (constraint.low <= value) & (value <= constraint.high)

    def flat(index, shape):
        index = [np.broadcast_to(each, extents)[holds] for each in index]
        return np.ravel_multi_index(index, shape).tolist() if index else [0] * holds.sum()

    count = len(indexing.dimensions)
    sources = flat([values[each] for each in indexing.dimensions], extents[:count])
    return set(zip(sources, flat([evaluate(e, values, read) for e in indexing.results], target), strict=True))
