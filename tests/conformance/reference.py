"""Evaluates a graph in NumPy, from the StableHLO specification. It uses no indexing map and no tile."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusetune_compiler.ir.graph import literal
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, Op, Precision, Role
from fusetune_compiler.ir.types import DType
from tests.conformance import bounded
from tests.conformance.bounded import Bounded, exact, same, together


@dataclass(frozen=True)
class Reference:
    tf32: bool = False
    """Whether a dot of f32 at less than the highest precision may keep only ten bits of its operands."""
    fusion: Callable | None = None
    """Computes a fusion's results in the reference's stead, from its body and its operands as arrays."""

    def __call__(self, graph, arrays):
        with np.errstate(all="ignore"):
            return self._graph(graph, [exact(array) for array in arrays])

    def _graph(self, graph, arguments):
        values = dict(zip(graph.parameters, arguments, strict=True))
        for node in graph.nodes[len(arguments) :]:
            value = self._node(node, [values[operand] for operand in node.operands])
            values[node] = value[0] if isinstance(value, list) and node.result in node.types else value
        return [values[result] for result in graph.results]

    def _node(self, node, operands):
        if node.op.role is Role.ELEMENTWISE:
            return bounded.elementwise(node, operands)
        if node.op.role is Role.MOVEMENT:
            return move(node, operands)
        match node.op:
            case Op.GET:
                return operands[0][node["index"]]
            case Op.DOT:
                return self._dot(node, *operands)
            case Op.CONVOLUTION:
                return self._convolution(node, *operands)
            case Op.SCATTER:
                return self._scatter(node, *operands)
            case Op.REDUCE | Op.REDUCE_WINDOW:
                return self._reduce(node, operands)
            case Op.WHILE:
                return self._while(node, operands)
            case Op.FUSION if self.fusion:
                arrays = [a.value.astype(o.dtype.numpy) for a, o in zip(operands, node.operands, strict=True)]
                return [exact(array) for array in self.fusion(node.regions[0], arrays)]
            case Op.FUSION:
                return self._graph(node.regions[0], operands)
        raise NotImplementedError(node)

    def _while(self, node, operands):
        condition, body = node.regions
        carried, captured = operands[: len(node.types)], operands[len(node.types) :]
        while self._graph(condition, carried + captured)[0].value:
            carried = self._graph(body, carried + captured)
        return carried

    def _dot(self, node, left, right):
        def matrices(operand, side):
            batch, inner = node[f"{side}_batching_dimensions"], node[f"{side}_contracting_dimensions"]
            shape = operand.value.shape
            groups = batch, [axis for axis in range(len(shape)) if axis not in batch + inner], inner
            return operand.map(lambda array: _grouped(array, groups))

        product = self._product(node, matrices(left, "lhs"), matrices(right, "rhs"))
        return product.map(lambda array: array.reshape(node.shape))

    def _product(self, node, left, right):
        """Both sides are stacks of matrices, and their last axes are contracted."""
        coarse = self.tf32 and node.operands[0].dtype is DType.F32
        operand_error = 2.0**-10 if coarse and Precision.HIGHEST not in node["precision"] else 0.0
        return bounded.matmul(left, right.map(lambda array: array.swapaxes(1, 2)), node.dtype, operand_error)

    def _convolution(self, node, image, kernel):
        groups, order = node["feature_group_count"] * node["batch_group_count"], node["output_dimensions"]
        batch, features, *places = (node.shape[axis] for axis in order)
        _, channels, *window = (kernel.value.shape[axis] for axis in node["kernel_dimensions"])
        depth = channels * math.prod(window)

        def patches(array):
            names = "window_strides", "lhs_dilation", "rhs_dilation", "padding_low", "padding_high"
            whole = [(n, n, *node[name]) for n, name in zip((1, 1, 1, 0, 0), names, strict=True)]
            array = array.transpose(node["input_dimensions"])
            array = np.concatenate(np.split(array, node["batch_group_count"]), axis=1)
            found = _windows(array, 0, (*array.shape[:2], *places), (1, 1, *window), *whole)
            found = found.reshape(batch, groups, channels, math.prod(places), math.prod(window))
            return _grouped(found, [[1], [0, 3], [2, 4]])

        def filters(array):
            return array.transpose(node["kernel_dimensions"]).reshape(groups, features // groups, depth)

        def arranged(array):
            array = array.reshape(groups, batch, math.prod(places), features // groups).transpose(1, 0, 3, 2)
            return array.reshape(batch, features, *places).transpose(np.argsort(order))

        return self._product(node, image.map(patches), kernel.map(filters)).map(arranged)

    def _scatter(self, node, operand, indices, updates):
        """Updates that fall outside are dropped. No two may meet."""
        index, starts = _addressed(node, indices, updates.value.shape, *INTEGER_ATTRIBUTES[Op.SCATTER][:5])
        for axis, start in starts.items():
            index[axis] += np.clip(start.value.astype(float), -(2**40), 2**40).astype(int)
        inside = np.all([(each >= 0) & (each < n) for each, n in zip(index, node.shape, strict=True)], 0)
        hit = tuple(np.asarray(each)[inside] for each in index)
        assert len(set(zip(*hit, strict=True))) == inside.sum()
        sides = [operand.map(lambda array: array[hit]), updates.map(lambda array: array[inside])]
        result = together(lambda pair: _updated(hit, *pair), [operand, *self._graph(node.regions[0], sides)])
        return _opened(result, indices.open.any())

    def _reduce(self, node, operands):
        (region,), count = node.regions, len(node.types)
        rows = [
            together(lambda pair: _with_first(pair[1], reduced(node, *pair)), pair)
            for pair in zip(operands[:count], operands[count:], strict=True)
        ]
        if count == 1 and node.types[0].dtype.is_float and len(region.nodes) == 3:
            whole = {Op.ADD: bounded.total, Op.MULTIPLY: bounded.product}.get(region.results[0].op)
            if whole:
                return [whole(rows[0], node.types[0].dtype)]
        # A tree that keeps the elements in order.
        while (length := rows[0].value.shape[-1]) > 1:
            even, odd, last = (
                [row.map(lambda array, part=part: array[..., part]) for row in rows]
                for part in (slice(0, length - 1, 2), slice(1, length, 2), slice(length // 2 * 2, length))
            )
            pairs = zip(self._graph(region, even + odd), last, strict=True)
            rows = [together(lambda arrays: np.concatenate(arrays, -1), pair) for pair in pairs]
        return [row.map(lambda array: array[..., 0]) for row in rows]


def _grouped(array, groups):
    """`array` with one axis for each group of its axes."""
    shape = [math.prod(array.shape[axis] for axis in group) for group in groups]
    return array.transpose([axis for group in groups for axis in group]).reshape(shape)


def _with_first(first, rows):
    return np.concatenate([np.broadcast_to(first, (*rows.shape[:-1], 1)), rows], -1)


def reduced(node, array, padding):
    """The elements that each result of a reduction combines, along a last axis."""
    shape = node.types[0].shape
    if node.op is Op.REDUCE:
        inner = sorted(node["dimensions"])
        return _grouped(array, [*([axis] for axis in range(array.ndim) if axis not in inner), inner])
    return _windows(array, padding, shape, *(node[name] for name in INTEGER_ATTRIBUTES[Op.REDUCE_WINDOW]))


def _windows(array, padding, shape, sizes, strides, spreads, dilations, low, high):
    padded = _pad(array, padding, low, high, [spread - 1 for spread in spreads])

    def shifted(within):
        axes = zip(shape, strides, within, dilations, strict=True)
        return padded[np.ix_(*(np.arange(count) * stride + at * step for count, stride, at, step in axes))]

    return np.stack([shifted(within) for within in np.ndindex(sizes)], -1)


def _pad(array, value, low, high, interior):
    for axis, (before, after, gap) in enumerate(zip(low, high, interior, strict=True)):
        array = np.moveaxis(array, axis, 0)
        length = before + len(array) + max(len(array) - 1, 0) * gap + after
        positions = before + np.arange(len(array)) * (gap + 1)
        kept = (positions >= 0) & (positions < length)
        padded = np.full((length, *array.shape[1:]), value, array.dtype)
        padded[positions[kept]] = array[kept]
        array = np.moveaxis(padded, 0, axis)
    return array


def _window(starts, whole, part):
    firsts = (min(max(int(start.value), 0), a - b) for start, a, b in zip(starts, whole, part, strict=True))
    return tuple(slice(first, first + size) for first, size in zip(firsts, part, strict=True))


def _updated(window, whole, part):
    whole = np.array(whole)
    whole[window] = part
    return whole


def _broadcast(node, array):
    dimensions = node["broadcast_dimensions"]
    others = [axis for axis in range(len(node.shape)) if axis not in dimensions]
    ordered = array.transpose(np.argsort(dimensions).tolist())
    return np.broadcast_to(np.expand_dims(ordered, others), node.shape)


def _bitcast(node, array):
    source, target = node["operand_layout"][::-1], node["result_layout"][::-1]
    stored = array.transpose(source).reshape([node.shape[axis] for axis in target])
    return stored.transpose(np.argsort(target).tolist())


def _addressed(node, indices, shape, windows, inserted, batching, partners, targets):
    """For each element of a gather's result or a scatter's updates, which have `shape`: its index in the
    operand if every start were 0, and the start along each of the `targets`."""
    vector, position = node["index_vector_dim"], np.indices(shape)
    if vector == indices.value.ndim:
        indices = indices.map(lambda array: array[..., None])
    batch = [position[axis] for axis in range(len(shape)) if axis not in node[windows]]
    index = [np.zeros(shape, int) for _ in node.operands[0].shape]
    kept = [axis for axis in range(len(index)) if axis not in node[inserted] + node[batching]]
    for axis, offset in zip(kept, node[windows], strict=True):
        index[axis] += position[offset]
    for axis, partner in zip(node[batching], node[partners], strict=True):
        index[axis] += batch[partner - (partner > vector)]
    return index, {
        axis: indices.map(lambda array, at=(*batch[:vector], component, *batch[vector:]): array[at])
        for component, axis in enumerate(node[targets])
    }


def _gather(node, source, indices):
    index, starts = _addressed(node, indices, node.shape, *INTEGER_ATTRIBUTES[Op.GATHER][:5])
    for axis, start in starts.items():
        limit = source.value.shape[axis] - node["slice_sizes"][axis]
        index[axis] += np.clip(start.value.astype(float), 0, limit).astype(int)
    return _opened(source.map(lambda array: array[tuple(index)]), sum(each.open for each in starts.values()))


def _opened(result, where):
    return Bounded(result.value, np.where(where, np.inf, result.error))


def move(node, operands):
    """The result of a data movement."""
    match node.op:
        case Op.CONSTANT:
            return exact(literal(node))
        case Op.IOTA:
            return exact(np.indices(node.shape)[node["iota_dimension"]].astype(node.dtype.numpy))
        case Op.CONCATENATE:
            return together(lambda arrays: np.concatenate(arrays, node["dimension"]), operands)
        case Op.PAD:
            amounts = node["edge_padding_low"], node["edge_padding_high"], node["interior_padding"]
            return together(lambda pair: _pad(*pair, *amounts), operands)
        case Op.GATHER:
            return _gather(node, *operands)
        case Op.DYNAMIC_SLICE:
            window = _window(operands[1:], node.operands[0].shape, node.shape)
            return _opened(operands[0].map(lambda array: array[window]), any(s.open for s in operands[1:]))
        case Op.DYNAMIC_UPDATE_SLICE:
            window = _window(operands[2:], node.shape, node.operands[1].shape)
            result = together(lambda pair: _updated(window, *pair), operands[:2])
            return _opened(result, any(start.open for start in operands[2:]))
    return operands[0].map(lambda array: _VIEWS[node.op](node, array))


_VIEWS = {
    Op.BITCAST: _bitcast,
    Op.BROADCAST: _broadcast,
    Op.RESHAPE: lambda node, array: array.reshape(node.shape),
    Op.REVERSE: lambda node, array: np.flip(array, node["dimensions"]),
    Op.SLICE: lambda node, array: array[
        tuple(map(slice, node["start_indices"], node["limit_indices"], node["strides"]))
    ],
    Op.TRANSPOSE: lambda node, array: array.transpose(node["permutation"]),
}


def fault(arrays, expected):
    """What is wrong with `arrays`, or nothing."""
    for number, (array, wanted) in enumerate(zip(arrays, expected, strict=True)):
        got = exact(array).value
        if got.shape != wanted.value.shape:
            return f"output {number} has shape {got.shape}, not {wanted.value.shape}"
        wrong = ~(same(got, wanted.value) | wanted.open)
        if got.dtype.kind == "f":
            with np.errstate(all="ignore"):
                wrong &= ~(np.abs(got - wanted.value) <= wanted.error)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{wrong.sum()} of {wrong.size} elements of output {number} are wrong. The first, at {at}, is"
                f" {got[at]}, not {wanted.value[at]} ± {wanted.error[at]:.2g}"
            )
    return ""
