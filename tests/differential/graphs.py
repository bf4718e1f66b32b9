"""Random graphs. Each step adds one op, with whatever it takes to give that op fitting operands."""

import math
import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies

from fusetune_compiler.ir import build
from fusetune_compiler.ir.graph import Graph, Module, Node, constant, parameter
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, Direction, Op, Precision
from fusetune_compiler.ir.types import DType, Kind, TensorType
from tests.conformance.case import draw

DTYPES = [dtype for dtype in DType if dtype.kind is not Kind.OTHER]
_SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12)
_MEDIUM = (13, 16, 17, 24, 31, 32, 33, 48, 64, 67, 96, 128, 131)
_LARGE = (256, 257, 521, 1024, 1031, 4099, 40009)

_ANY = [Op.ADD, Op.MULTIPLY, Op.MAXIMUM, Op.MINIMUM]
_LOGIC = [Op.AND, Op.OR, Op.XOR]
_BINARY = {
    Kind.BOOL: _LOGIC,
    Kind.FLOAT: [*_ANY * 3, *[Op.SUBTRACT] * 3, Op.DIVIDE, Op.REMAINDER, Op.POWER, Op.ATAN2],
    Kind.SIGNED: [
        *(*_ANY * 3, *_LOGIC, *[Op.SUBTRACT] * 3, Op.DIVIDE, Op.REMAINDER),
        *(Op.SHIFT_LEFT, Op.SHIFT_RIGHT_ARITHMETIC, Op.SHIFT_RIGHT_LOGICAL),
    ],
}
_BINARY[Kind.UNSIGNED] = _BINARY[Kind.SIGNED]
_UNARY = {
    Kind.BOOL: [Op.NOT],
    Kind.UNSIGNED: [Op.NOT, Op.POPCOUNT, Op.COUNT_LEADING_ZEROS],
    Kind.SIGNED: [Op.NOT, Op.POPCOUNT, Op.ABS, Op.NEGATE, Op.SIGN],
    Kind.FLOAT: [
        *(Op.ABS, Op.NEGATE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.ROUND_AWAY, Op.ROUND_EVEN, Op.SQRT, Op.RSQRT),
        *(Op.CBRT, Op.EXP, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.LOGISTIC, Op.TANH, Op.TANH, Op.ERF),
        *(Op.SINE, Op.COSINE),
    ],
}


@dataclass(frozen=True)
class Recipe:
    """Seeds for a graph's sizes and types, and for each of its steps. Any step can be dropped."""

    seed: int
    steps: tuple[int, ...]

    def cook(self):
        """The module, and arrays for its parameters."""
        chance = random.Random(self.seed)
        maker = Maker(chance, limit=chance.choice([300, 3000, 3000, 30_000, 30_000, 400_000]))
        maker.pool.append(maker.new(maker.dtype(), maker.shape()))
        for step in self.steps:
            maker.chance = random.Random(f"{self.seed} {step}")
            maker.step()
        maker.chance = chance
        return maker.finish()


_SEEDS = strategies.integers(0, 1 << 32)
recipes = strategies.builds(
    Recipe, _SEEDS, strategies.lists(_SEEDS, min_size=4, max_size=16, unique=True).map(tuple)
)


def typed(op, operands, shape=None, dtype=None, **attributes):
    """A node that is like its first operand unless told otherwise."""
    shape = operands[0].shape if shape is None else tuple(shape)
    return Node(op, tuple(operands), TensorType(dtype or operands[0].dtype, shape), attributes)


def converted(node, dtype):
    return node if node.dtype is dtype else typed(Op.CONVERT, [node], dtype=dtype)


def compared(direction, left, right):
    return typed(Op.COMPARE, [left, right], dtype=DType.PRED, direction=direction)


def selected(condition, chosen, otherwise):
    return typed(Op.SELECT, [condition, chosen, otherwise], dtype=chosen.dtype)


def iota(dtype, shape, dimension):
    return Node(Op.IOTA, (), TensorType(dtype, shape), {"iota_dimension": dimension})


def _region(op, dtype):
    sides = parameter(TensorType(dtype)), parameter(TensorType(dtype))
    return Graph(sides, (typed(op, sides),))


def _identity(op, dtype):
    if dtype.is_float:
        return constant({Op.ADD: 0, Op.MULTIPLY: 1, Op.MAXIMUM: -np.inf, Op.MINIMUM: np.inf}[op], dtype)
    if dtype is DType.PRED:
        return constant(op is Op.AND, dtype)
    limits = np.iinfo(dtype.numpy)
    values = {Op.MULTIPLY: 1, Op.MAXIMUM: limits.min, Op.MINIMUM: limits.max, Op.AND: ~dtype.numpy.type(0)}
    return constant(values.get(op, 0), dtype)


def _placements(*windowing):
    """How often a window fits along each axis."""
    return [
        ((n - 1) * spread + low + high - (size - 1) * dilation) // stride + 1
        for n, size, stride, spread, dilation, low, high in zip(*windowing, strict=True)
    ]


class Maker:
    """Each method that is named for an op applies it to its argument, with random attributes."""

    def __init__(self, chance, limit, empty=0.03):
        self.chance = chance
        self.pool = []
        self._limit = limit
        self._inputs = {}
        # Graphs whose tensors share a few extents and types give the passes most to fuse.
        self._extents = [chance.choice(kind) for kind in (_SMALL, _SMALL, _MEDIUM, _MEDIUM, _MEDIUM + _LARGE)]
        if limit > 100_000 and chance.random() < 0.5:
            self._extents = [2, 9, 24, 197, 263]  # Long enough for masked blocks to be skipped.
        self._extents += [0] * (chance.random() < empty)
        self._dtypes = [chance.choice([DType.F32, DType.F32, DType.S32, chance.choice(DTYPES)])] * 5
        self._dtypes.append(chance.choice(DTYPES))
        self._values = chance.choice(["", "", "ties", "nans", "special"])

    def step(self):
        kind = self.chance.choice(_STEPS)
        recent = self.pool[-1] if self._coin(0.7) else self.chance.choice(self.pool)
        made = getattr(self, kind)(recent)
        if made.type.size <= self._limit and len(made.shape) <= 5:
            self.pool.append(made)

    def finish(self):
        read = {operand for node in Graph((), tuple(self.pool)).nodes for operand in node.operands}
        results = tuple(node for node in dict.fromkeys(self.pool) if node not in read or self._coin(0.1))
        parameters = tuple(node for node in Graph((), results).nodes if node.op is Op.PARAMETER)
        numbers = np.random.default_rng(self.chance.getrandbits(32))
        arrays = [draw(numbers, node.dtype, node.shape, self._inputs[node]) for node in parameters]
        wanted = {result.type for result in results}
        donated = frozenset(n for n, node in enumerate(parameters) if node.type in wanted and self._coin(0.6))
        return Module(Graph(parameters, results), donated=donated), arrays

    def dtype(self):
        return self.chance.choice(self._dtypes)

    def shape(self):
        shape = []
        for _ in range(self.chance.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4])):
            shape.append(self._extent(math.prod(shape)))
        return self._shuffled(shape)

    def new(self, dtype, shape=(), values=None):
        node = parameter(TensorType(dtype, tuple(shape)))
        self._inputs[node] = self._values if values is None else values
        return node

    def _coin(self, heads=0.5):
        return self.chance.random() < heads

    def _shuffled(self, items):
        return tuple(self.chance.sample(list(items), len(items)))

    def _some(self, items, least=0):
        return self._shuffled(items)[: self.chance.randint(min(least, len(items)), len(items))]

    def _extent(self, others):
        return self.chance.choice([n for n in self._extents if n * others <= self._limit] or [1])

    def _like(self, shape, dtype):
        """An operand of this type: if possible an earlier value, transposed, broadcast or reshaped to fit."""
        for node in self._shuffled(self.pool) if self._coin(0.8) else ():
            free, dimensions = list(self._shuffled(range(len(shape)))), []
            if self._coin(0.7):
                free.sort()
            for extent in node.shape:
                if (axis := next((axis for axis in free if shape[axis] == extent), None)) is not None:
                    dimensions.append(free.pop(free.index(axis)))
            if len(dimensions) == len(node.shape):
                return build.broadcast(converted(node, dtype), shape, dimensions)
            if node.type.size == math.prod(shape):
                return build.reshape(converted(node, dtype), shape)
        if self._coin(0.15):
            return build.full(TensorType(dtype, shape), self.chance.choice([0, 1, 2, 3]))
        if self._coin(0.15) and shape:
            return converted(iota(DType.S32, shape, self.chance.randrange(len(shape))), dtype)
        axes = range(len(shape)) if self._coin(0.6) else sorted(self._some(range(len(shape))))
        return build.broadcast(self.new(dtype, [shape[axis] for axis in axes]), shape, axes)

    def _index(self, shape, limit, dtype=None):
        """Indices in range, near it or anywhere."""
        dtype = dtype or self.chance.choice([DType.S32] * 8 + [each for each in DTYPES if each.is_integer])
        if self._coin(0.15):
            return self._like(shape, dtype)
        low, high = -2 * (dtype.kind is Kind.SIGNED), min(limit + 2, np.iinfo(dtype.numpy).max)
        if not shape and self._coin(0.2):
            return constant(self.chance.randint(low, high), dtype)
        return self.new(dtype, shape, f"{low}..{high}" if self._coin(0.9) else "special")

    def _starts(self, shape):
        dtype = self._index((), 0).dtype
        return [self._index((), extent, dtype) for extent in shape]

    def _part(self, shape):
        return tuple(n if self._coin() else self.chance.randint(min(n, 1), n) for n in shape)

    def unary(self, x):
        return typed(self.chance.choice(_UNARY[x.dtype.kind]), [x])

    def binary(self, x):
        operands = self._shuffled([x, self._like(x.shape, x.dtype)])
        return typed(self.chance.choice(_BINARY[x.dtype.kind]), operands)

    def convert(self, x):
        return converted(x, self.chance.choice(DTYPES) if self._coin() else self.dtype())

    def select(self, x):
        condition = compared(self.chance.choice(list(Direction)), x, self._like(x.shape, x.dtype))
        return selected(condition, *(self._like(x.shape, x.dtype) for _ in range(2)))

    def mask(self, x):
        """A band or a triangle, in an index type that may overflow."""
        if not x.shape:
            return x
        dtype = self.chance.choice([DType.S32] * 4 + [each for each in DTYPES if each.is_integer])
        row, column = (iota(dtype, x.shape, self.chance.randrange(len(x.shape))) for _ in range(2))
        shift = build.full(row.type, self.chance.choice([0, 1, 5, 100]))
        shifted = typed(self.chance.choice([Op.ADD, Op.SUBTRACT]), [row, shift])
        condition = compared(self.chance.choice(list(Direction)), shifted, column)
        return selected(condition, *self._shuffled([x, self._like(x.shape, x.dtype)]))

    def broadcast(self, x):
        shape = [self._extent(x.type.size) if n == 1 and self._coin() else n for n in x.shape]
        shape.append(self._extent(math.prod(shape)))
        places = list(self._shuffled(range(len(shape))))
        if self._coin(0.8):
            places[:-1] = sorted(places[:-1])
        return build.broadcast(x, tuple(shape[places.index(axis)] for axis in range(len(shape))), places[:-1])

    def transpose(self, x):
        return build.transpose(x, self._shuffled(range(len(x.shape))))

    def reverse(self, x):
        return typed(Op.REVERSE, [x], dimensions=tuple(sorted(self._some(range(len(x.shape)), 1))))

    def regrouped(self, shape):
        """Another shape of the same size."""
        shape = list(shape or [1])
        for _ in range(self.chance.randint(1, 3)):
            axis = self.chance.randrange(len(shape))
            if self._coin() and len(shape) > 1:
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            else:
                part = self.chance.choice([n for n in range(1, 132) if shape[axis] % n == 0])
                shape[axis : axis + 1] = self._shuffled([part, shape[axis] // part])
        return tuple(shape)

    def reshape(self, x):
        return build.reshape(x, self.regrouped(x.shape))

    def bitcast(self, x):
        shape = self.regrouped(x.shape)
        layouts = [self._shuffled(range(len(each))) for each in (x.shape, shape)]
        return typed(Op.BITCAST, [x], shape, operand_layout=layouts[0], result_layout=layouts[1])

    def slice(self, x):
        sizes = self._part(x.shape)
        starts = tuple(self.chance.randint(0, n - size) for n, size in zip(x.shape, sizes, strict=True))
        limits = tuple(map(sum, zip(starts, sizes, strict=True)))
        strides = tuple(self.chance.choice([1, 1, 1, 1, 2, 2, 3, 5]) for _ in sizes)
        shape = (len(range(*each)) for each in zip(starts, limits, strides, strict=True))
        return typed(Op.SLICE, [x], shape, start_indices=starts, limit_indices=limits, strides=strides)

    def concatenate(self, x):
        if not x.shape:
            return x
        axis = self.chance.randrange(len(x.shape))

        def resized(extent):
            return (*x.shape[:axis], extent, *x.shape[axis + 1 :])

        extents = (self.chance.choice([x.shape[axis], self._extent(x.type.size)]) for _ in range(3))
        others = [self._like(resized(extent), x.dtype) for extent in extents]
        parts = self._shuffled([x, *self._some(others, 1)])
        return typed(Op.CONCATENATE, parts, resized(sum(part.shape[axis] for part in parts)), dimension=axis)

    def pad(self, x):
        gaps = tuple(self.chance.choice([0, 0, 0, 0, 1, 2]) for _ in x.shape)
        spans = [n + max(n - 1, 0) * gap for n, gap in zip(x.shape, gaps, strict=True)]
        low, high = (
            tuple(max(self.chance.choice([0, 0, 0, 1, 1, 2, 3, 17, -1, -3]), -(span // 3)) for span in spans)
            for _ in range(2)
        )
        shape = map(sum, zip(spans, low, high, strict=True))
        operands = [x, self._like((), x.dtype)]
        return typed(
            Op.PAD, operands, shape, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps
        )

    def dynamic_slice(self, x):
        sizes = self._part(x.shape)
        return typed(Op.DYNAMIC_SLICE, [x, *self._starts(x.shape)], sizes, slice_sizes=sizes)

    def dynamic_update_slice(self, x):
        if self._coin():
            whole, part = x, self._like(self._part(x.shape), x.dtype)
        else:
            whole, part = self._like(tuple(n + self.chance.choice([0, 1, 9]) for n in x.shape), x.dtype), x
        return typed(Op.DYNAMIC_UPDATE_SLICE, [whole, part, *self._starts(whole.shape)])

    def gather(self, x):
        if not x.shape or not x.type.size:
            return x
        rank = range(len(x.shape))
        indexed = self._some(rank, 1)
        batching = sorted(axis for axis in rank if axis not in indexed and self._coin(0.3))
        collapsed = sorted(axis for axis in indexed if self._coin(0.7))
        sizes = tuple(1 if axis in batching + collapsed else n for axis, n in enumerate(self._part(x.shape)))
        window = [sizes[axis] for axis in rank if axis not in batching + collapsed]
        extents = [x.shape[axis] for axis in batching] + [
            self._extent(math.prod(sizes)) for _ in self._some("ab")
        ]
        order = self._shuffled(range(len(extents)))
        batch = [extents[each] for each in order]
        vector = self.chance.randint(0, len(batch))
        implicit = len(indexed) == 1 and vector == len(batch) and self._coin()
        shape = batch if implicit else [*batch[:vector], len(indexed), *batch[vector:]]
        offsets = tuple(sorted(self.chance.sample(range(len(batch) + len(window)), len(window))))
        partners = (order.index(number) for number in range(len(batching)))
        return typed(
            Op.GATHER,
            [x, self._index(tuple(shape), max(x.shape[axis] for axis in indexed))],
            [(window if axis in offsets else batch).pop(0) for axis in range(len(batch) + len(window))],
            offset_dims=offsets,
            collapsed_slice_dims=tuple(collapsed),
            operand_batching_dims=tuple(batching),
            start_indices_batching_dims=tuple(axis + (axis >= vector) for axis in partners),
            start_index_map=indexed,
            index_vector_dim=vector,
            slice_sizes=sizes,
        )

    def _monoid(self, op, x, shape, **attributes):
        floats = [Op.ADD] * 5 + [Op.MAXIMUM] * 2 + [Op.MINIMUM, Op.MULTIPLY]
        combine = self.chance.choice(
            {Kind.BOOL: _LOGIC, Kind.FLOAT: floats}.get(x.dtype.kind, floats + _LOGIC)
        )
        # StableHLO may use the initial value any number of times.
        free = combine in (Op.MAXIMUM, Op.MINIMUM) and self._coin(0.2)
        initial = self._like((), x.dtype) if free else _identity(combine, x.dtype)
        result = TensorType(x.dtype, tuple(shape))
        return Node(op, (x, initial), result, attributes, (_region(combine, x.dtype),))

    def reduce(self, x):
        axes = self._some(range(len(x.shape)), 1)[: 1 if self._coin() else None]
        shape = (extent for axis, extent in enumerate(x.shape) if axis not in axes)
        return self._monoid(Op.REDUCE, x, shape, dimensions=tuple(sorted(axes)))

    def normalise(self, x):
        """Uses a statistic of `x` on `x`, as softmax and the norms do."""
        statistic = self.reduce(x)
        kept = (axis for axis in range(len(x.shape)) if axis not in statistic["dimensions"])
        op = Op.XOR if x.dtype is DType.PRED else self.chance.choice([Op.SUBTRACT, Op.MULTIPLY, Op.ADD])
        return typed(op, [x, build.broadcast(statistic, x.shape, kept)])

    def softmax(self, x):
        if not x.shape or not x.dtype.is_float:
            return x
        axis = len(x.shape) - 1 if self._coin(0.8) else self.chance.randrange(len(x.shape))
        kept = [each for each in range(len(x.shape)) if each != axis]

        def statistic(op, of):
            result = TensorType(x.dtype, tuple(x.shape[each] for each in kept))
            operands, regions = (of, _identity(op, x.dtype)), (_region(op, x.dtype),)
            return build.broadcast(
                Node(Op.REDUCE, operands, result, {"dimensions": (axis,)}, regions), x.shape, kept
            )

        weights = typed(Op.EXP, [typed(Op.SUBTRACT, [x, statistic(Op.MAXIMUM, x)])])
        return typed(Op.DIVIDE, [weights, statistic(Op.ADD, weights)]) if self._coin(0.8) else weights

    def attention(self, x):
        """With `x` as the queries, under bands of masks."""
        if len(x.shape) < 2 or not x.dtype.is_float:
            return x
        *batch, rows, depth = x.shape
        columns = self._extent(math.prod(batch) * max(rows, depth))
        outer, last = tuple(range(len(batch))), len(batch) + 1

        def product(left, right, inner, width):
            sides = {"lhs_contracting_dimensions": (last,), "rhs_contracting_dimensions": (inner,)}
            sides |= {"lhs_batching_dimensions": outer, "rhs_batching_dimensions": outer}
            return typed(
                Op.DOT, [left, right], (*batch, rows, width), precision=(Precision.DEFAULT,) * 2, **sides
            )

        keys, values = (self._like((*batch, columns, depth), x.dtype) for _ in range(2))
        scores = product(x, keys, last, columns)
        row, column = (iota(DType.S32, scores.shape, axis) for axis in (last - 1, last))
        bands = [
            compared(
                direction,
                typed(Op.ADD, [row, build.full(row.type, self.chance.choice([0, 0, 1, -1, 40, -70]))]),
                column,
            )
            for direction in self._some([Direction.GE, Direction.LT])
        ]
        if bands:
            fill = build.full(scores.type, self.chance.choice([-np.inf, -6e4, -1e3, -3]))
            scores = selected(typed(Op.AND, bands) if bands[1:] else bands[0], scores, fill)
        return product(self.softmax(scores), values, last - 1, depth)

    def argmax(self, x):
        """As JAX spells it."""
        if not x.shape or x.dtype is DType.PRED:
            return x
        axis = self.chance.randrange(len(x.shape))
        op, direction = self.chance.choice([(Op.MAXIMUM, Direction.GT), (Op.MINIMUM, Direction.LT)])
        dtypes = x.dtype, DType.S32
        a, i, b, j = sides = tuple(parameter(TensorType(dtype)) for dtype in dtypes * 2)
        wins = typed(Op.OR, [compared(direction, a, b), compared(Direction.NE, a, a)])
        first = typed(Op.AND, [compared(Direction.EQ, a, b), compared(Direction.LT, i, j)])
        region = Graph(sides, (selected(wins, a, b), selected(typed(Op.OR, [wins, first]), i, j)))
        operands = x, iota(DType.S32, x.shape, axis), _identity(op, x.dtype), constant(0, DType.S32)
        types = tuple(TensorType(dtype, x.shape[:axis] + x.shape[axis + 1 :]) for dtype in dtypes)
        best, where = build.results_of(Node(Op.REDUCE, operands, types, {"dimensions": (axis,)}, (region,)))
        if self._coin(0.3):
            self.pool.append(best)
        return where

    def reduce_window(self, x):
        def each(*options):
            return tuple(self.chance.choice(options) for _ in x.shape)

        sizes = each(1, 1, 1, 2, 3, 3, 5, 9, 31)
        if not x.shape or math.prod(sizes) > 100:
            return x
        attributes = {
            "window_dimensions": sizes,
            "window_strides": each(1, 1, 2, 3),
            "base_dilations": each(1, 1, 1, 1, 2),
            "window_dilations": each(1, 1, 1, 1, 2),
            "padding_low": tuple(self.chance.choice([0, 1, size - 1]) for size in sizes),
            "padding_high": tuple(self.chance.choice([0, 1, size - 1]) for size in sizes),
        }
        shape = _placements(x.shape, *attributes.values())
        if not x.type.size or min(shape) < 1:
            return x
        node = self._monoid(Op.REDUCE_WINDOW, x, shape, **attributes)
        return node.with_operands([x, _identity(node.regions[0].results[0].op, x.dtype)])

    def dot(self, x):
        if x.dtype is DType.PRED:
            return x
        axes = self._shuffled(range(len(x.shape)))
        count = self.chance.choice([0, 1, 1, 1, 1, 1, 1, 2])
        contracting, batch = axes[:count], axes[count:][: self.chance.choice([0, 0, 1, 2])]
        extents = [x.shape[axis] for axis in contracting + batch]
        for _ in range(self.chance.choice([0, 1, 1, 1, 1, 2])):
            rows = x.type.size // max(1, math.prod(extents[: len(contracting)]))
            extents.append(self._extent(max(rows, math.prod(extents))))
        order = self._shuffled(range(len(extents)))
        places = tuple(order.index(number) for number in range(len(contracting + batch)))
        other = self._like(tuple(extents[each] for each in order), x.dtype)
        sides = self._shuffled(
            [(x, contracting, batch), (other, places[: len(contracting)], places[len(contracting) :])]
        )
        attributes, shape = {"precision": (Precision.DEFAULT,) * 2}, [x.shape[axis] for axis in batch]
        for name, (node, inner, outer) in zip(("lhs", "rhs"), sides, strict=True):
            attributes |= {f"{name}_contracting_dimensions": inner, f"{name}_batching_dimensions": outer}
            shape += [extent for axis, extent in enumerate(node.shape) if axis not in inner + outer]
        wider = {DType.S8: DType.S32, DType.U8: DType.S32, DType.BF16: DType.F32, DType.F16: DType.F32}
        dtype = wider.get(x.dtype) if self._coin() else None
        return typed(Op.DOT, [side[0] for side in sides], shape, dtype, **attributes)

    def convolution(self, x):
        rank = len(x.shape)
        if rank < 3 or x.dtype is DType.PRED or not x.type.size:
            return x

        def each(*options):
            return tuple(self.chance.choice(options) for _ in range(rank - 2))

        layouts = [self._shuffled(range(rank)) for _ in range(3)]
        batch, channels, *extents = (x.shape[axis] for axis in layouts[0])
        groups = self.chance.choice([n for n in (1, 1, 1, 2, 3, channels) if channels % n == 0])
        features = groups * (
            self._extent(x.type.size // channels * groups) if groups < 4 else 1 + self._coin()
        )
        sizes = each(1, 2, 3, 3, 5)
        attributes = {
            "window_strides": each(1, 1, 2, 3),
            "lhs_dilation": each(1, 1, 1, 2),
            "rhs_dilation": each(1, 1, 1, 2),
            "padding_low": each(0, 1, 1, 2, -1),
            "padding_high": each(0, 1, 1, 2, -1),
        }
        places = _placements(extents, sizes, *attributes.values())
        if min(places) < 1:
            return x
        kernel, shape = (
            tuple(logical[axis] for axis in build.inverse(layout))
            for logical, layout in [
                ((features, channels // groups, *sizes), layouts[1]),
                ((batch, features, *places), layouts[2]),
            ]
        )
        attributes |= zip(
            ("input_dimensions", "kernel_dimensions", "output_dimensions"), layouts, strict=True
        )
        attributes |= {"feature_group_count": groups, "batch_group_count": 1}
        attributes |= {"precision": (Precision.DEFAULT,) * 2}
        return typed(Op.CONVOLUTION, [x, self._like(kernel, x.dtype)], shape, **attributes)

    def scatter(self, x):
        """One that becomes a select: an element in each row of a fill, or a window at a fixed place."""
        if not x.shape or not x.type.size or x.dtype is DType.PRED:
            return x
        rank, order = len(x.shape), self._shuffled(range(len(x.shape)))
        if self._coin():
            targets, rows = order[: (count := self.chance.randint(1, rank))], tuple(sorted(order[count:]))
            batch, vector = [x.shape[axis] for axis in rows], self.chance.randint(0, len(rows))
            indices = self._index((*batch[:vector], count, *batch[vector:]), x.shape[targets[0]])
            operands = (
                build.full(x.type, self.chance.choice([0, 2])),
                indices,
                self._like(tuple(batch), x.dtype),
            )
            numbers = (
                (),
                tuple(sorted(targets)),
                rows,
                tuple(n + (n >= vector) for n in range(len(rows))),
                targets,
                vector,
            )
        else:
            sizes = tuple(max(1, n - self.chance.choice([0, 1, 2])) for n in x.shape)
            starts = [self.chance.randint(0, x.shape[axis] - sizes[axis]) for axis in order]
            operands = x, constant(starts, DType.S32), self._like(sizes, x.dtype)
            numbers = tuple(range(rank)), (), (), (), order, 0
        region = _region(self.chance.choice([Op.ADD, Op.SUBTRACT, Op.MAXIMUM]), x.dtype)
        region = region if self._coin(0.7) else Graph(region.parameters, region.parameters[1:])
        attributes = dict(zip(INTEGER_ATTRIBUTES[Op.SCATTER], numbers, strict=True))
        attributes |= {"indices_are_sorted": False, "unique_indices": False}
        return Node(Op.SCATTER, operands, x.type, attributes, (region,))

    def loop(self, x):
        """Carries a counter, `x`, and everything else that its body reads."""
        outer, known = self.pool, len(self._inputs)
        counter, *carried = (parameter(each) for each in (TensorType(DType.S32), x.type, x.type))
        self.pool = [counter, *carried]
        for _ in range(self.chance.randint(1, 5)):
            self.step()
        fitting = [node for node in self.pool if node.type == x.type]
        updated = [self.binary(fitting[-1]), self.chance.choice(fitting)]
        self.pool = outer
        following = typed(Op.ADD, [counter, constant(1, DType.S32)])
        needed = Graph((), tuple(updated)).nodes
        extra = [node for node in list(self._inputs)[known:] if node in needed]
        body = Graph((counter, *carried, *extra), (following, *updated, *extra))
        given = tuple(parameter(node.type) for node in body.parameters)
        condition = Graph(given, (compared(Direction.LT, given[0], constant(3, DType.S32)),))
        initial = (self.new(node.dtype, node.shape, self._inputs[node]) for node in extra)
        operands = constant(0, DType.S32), x, self._like(x.shape, x.dtype), *initial
        loop = Node(Op.WHILE, operands, tuple(node.type for node in given), regions=(condition, body))
        return build.results_of(loop)[1]


_WEIGHTS = {
    "binary": 10,
    "normalise": 5,
    "reduce": 5,
    "dot": 5,
    "unary": 4,
    "transpose": 4,
    "reshape": 4,
    "broadcast": 3,
    "slice": 3,
    "concatenate": 3,
    "pad": 3,
    "convert": 2,
    "select": 2,
    "mask": 2,
    "reverse": 2,
    "gather": 2,
    "dynamic_slice": 2,
    "dynamic_update_slice": 2,
    "reduce_window": 2,
    "softmax": 2,
    "attention": 3,
    "convolution": 5,
    "scatter": 2,
    "argmax": 1,
    "bitcast": 1,
    "loop": 1,
}
_STEPS = [kind for kind, weight in _WEIGHTS.items() for _ in range(weight)]
