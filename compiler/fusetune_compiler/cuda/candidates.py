"""Where the search starts, and the steps that it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fusetune_compiler.cuda.gpu import MOST_REGISTERS, Gpu
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.matrices import LEAST_SIDE, Product, products
from fusetune_compiler.cuda.patches import ROWS, VECTOR_BYTES, patch_sides
from fusetune_compiler.cuda.schedule import oriented, power_of_two
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.nests import Nest, streamed_axis
from fusetune_compiler.tiles.terms import Load, Reduction, Store, find, outermost, points
from fusetune_compiler.tiles.variance import variances

_ROW_IN_REGISTERS = 1 << 15
"""Elements: 32 for each of a program's 1024 threads."""
_SPREAD = 16
_SIDES = (16, 32, 64, 128, 256)
_WARPS = (1, 2, 4, 8, 16, 32)
_REGISTERS = (64, 128, MOST_REGISTERS)

_PLAIN_STEPS: Mapping[str, Sequence[int]] = {
    "warps": _WARPS,
    "streaming": (0, 1),
    "tile": [1 << shift for shift in range(7, 16)],
    "stages": (1, 2, 3, 4),
    "column": (256, 1024, 4096),
    "run": (128, 512, 4096),
    "online": (0, 1),
    "backwards": (0, 1),
    "piece": (0, *(1 << shift for shift in range(6, 14))),
    "registers": _REGISTERS,
}
_PATCH_STEPS: Mapping[str, Sequence[int]] = {
    "patch": (1, 2, 4, 8, 16),
    "warps": _WARPS[:4],
    "run": (128, 512, 4096),
    "streaming": (0, 1),
    "registers": _REGISTERS,
}
_PRODUCT_STEPS: Mapping[str, Sequence[int]] = {
    "stages": (1, 2, 3, 4, 5, 6),
    "depth": _SIDES,
    "columns": _SIDES,
    "rows": _SIDES,
    "warps": _WARPS[1:-1],
    "swap": (0, 1),
    "splits": (1, 2, 4, 8, 16, 32, 64),
    "group": (1, 4, 8, 16),
    "resident": (0, 1, 2),
    "skip": (0, 1),
    "spread": (1, _SPREAD, 4 * _SPREAD),
    "streaming": (0, 1),
}


def seeds(stores: Sequence[Store], gpu: Gpu) -> Iterator[Schedule]:
    found = products(stores)
    if not found:
        yield from (*_patch_seeds(stores), *_variance_seeds(stores), *_plain_seeds(stores))
        return
    is_chain = len(outermost([product.dot for product in found])) < len(found)
    for seed in _chain_seeds(found[-1], gpu) if is_chain else _product_seeds(stores, found, gpu):
        yield replace(seed, tile=1024 * seed.warps)
    # This fits even where operands have so many inputs that no other does.
    yield Schedule(rows=32, columns=32, depth=32, stages=2)


def steps(here: Schedule, *, has_products: bool) -> Iterator[Schedule]:
    knobs = _PRODUCT_STEPS if has_products else _PATCH_STEPS if here.patch else _PLAIN_STEPS
    if knobs is _PLAIN_STEPS:  # A program twice or half the size, with the same work for each thread.
        if here.warps < _WARPS[-1]:
            yield replace(here, tile=here.tile * 2, warps=here.warps * 2)
        if here.warps > _WARPS[0]:
            yield replace(here, tile=here.tile // 2, warps=here.warps // 2)
    for name, values in knobs.items():
        current = getattr(here, name)
        below, above = [v for v in values if v < current], [v for v in values if v > current]
        yield from (replace(here, **{name: value}) for value in (*above[:1], *below[-1:]))


def _patch_seeds(stores: Sequence[Store]) -> Iterator[Schedule]:
    if any(patch_sides(Nest((store,), store.axes), ROWS) for store in stores):
        yield from (Schedule(patch=rows) for rows in (ROWS, ROWS // 2))


def _variance_seeds(stores: Sequence[Store]) -> Iterator[Schedule]:
    """For data that no one program can hold. A piece takes 16 to 64 registers of each thread."""
    for variance in variances(stores):
        length = points(variance.total.bound)
        if variance.axis is not streamed_axis([variance.total]):
            if length > Schedule.column:
                yield Schedule(piece=256, run=128, tile=16384, warps=8, backwards=1)
                yield Schedule(piece=128, run=128, tile=8192, backwards=1)
        elif length > _ROW_IN_REGISTERS:
            yield Schedule(piece=2048, backwards=1)


def _plain_seeds(stores: Sequence[Store]) -> Iterator[Schedule]:
    """A row that is passed over more than once stays in registers, at 16 to 32 elements a thread."""
    rows = [
        points(each.bound)
        for each in find(Reduction, stores)
        if any(load.contiguous in each.bound and load.axes >= each.axes for load in find(Load, each.values))
    ]
    row = power_of_two(max(rows, default=1))
    if not rows:
        widest = max(store.dtype.bytes for store in stores)
        yield Schedule(tile=2048 if widest <= 2 or find(Reduction, stores) else 1024)
        yield Schedule(tile=4096, warps=8, streaming=1)
        return
    if row <= _ROW_IN_REGISTERS:
        tile = max(row, 2048)
        whole = Schedule(tile=tile, warps=tile // (512 if tile <= 4096 else 1024))
        yield whole
        yield replace(whole, stages=3)
        yield replace(whole, warps=min(2 * whole.warps, _WARPS[-1]))
    if row > 4096:  # Later passes then find the row in L2.
        yield Schedule(tile=8192 if row > 8192 else 4096, warps=16 if row > 8192 else 8, streaming=1)
    if row > 16384:  # Two programs on a multiprocessor, so that one computes while the other's threads meet.
        yield Schedule(tile=8192, warps=16, stages=3, registers=64, streaming=1)


def _chain_seeds(last: Product, gpu: Gpu) -> Iterator[Schedule]:
    """The tiles of FlashAttention: 64 rows for each group of four warps."""
    depth = 128 // last.dtype.bytes
    rows = points(last.dot.axes) // min(side.axis.extent for side in last.sides)
    if rows < gpu.multiprocessors * _SPREAD:  # One kernel would leave most of the device idle.
        yield Schedule(rows=64, columns=64, depth=depth, stages=3, spread=_SPREAD)
    if not last.is_ieee:
        # Before Hopper, both operands of a product take registers.
        keys = depth if gpu.capability >= 90 else depth // 2
        yield Schedule(rows=128, depth=keys, warps=8, stages=3)
        yield Schedule(rows=128, depth=2 * keys, warps=8, stages=2)
    yield Schedule(rows=64, depth=depth, warps=4, stages=2 if last.dtype.bytes > 2 else 3)


def _product_seeds(stores: Sequence[Store], found: Sequence[Product], gpu: Gpu) -> Iterator[Schedule]:
    product = max(found, key=lambda each: points(each.dot.axes) * points(each.dot.bound))
    left, right = (
        points(side.operand.axes - other.operand.axes)
        for side, other in (oriented(product, stores, 0), oriented(product, stores, 1))
    )
    outputs, contracted = points(product.dot.axes), points(product.dot.bound)
    # 128 bytes of each row, which is the width of shared memory's swizzle.
    base = Schedule(depth=max(128 // product.dtype.bytes, LEAST_SIDE), stages=4)

    def filling(schedule: Schedule) -> Schedule:
        """With the contraction split, if the tiles alone leave multiprocessors idle."""
        sides = (right, left) if schedule.swap else (left, right)
        tiles = outputs / min(schedule.rows, sides[0]) / min(schedule.columns, sides[1])
        splits = min(gpu.multiprocessors / tiles, contracted / (8 * schedule.depth), 64)
        return replace(schedule, splits=power_of_two(splits) if splits >= 2 else 1)

    if product.is_ieee and product.dtype is DType.F32:  # Multiply-adds, with 32 accumulators a thread.
        yield filling(replace(base, rows=64, columns=64, depth=LEAST_SIDE, stages=3))
    elif min(left, right) < 64:
        # Bound by reading the large operand. Hopper's asynchronous products need it on the left.
        # Rows that are not aligned come element by element through registers, which a deeper tile overflows.
        is_aligned = contracted * product.dtype.bytes % VECTOR_BYTES == 0
        deep, swap = replace(base, depth=base.depth * (1 + is_aligned)), int(left < right)
        yield filling(replace(deep, rows=128, columns=64, swap=swap))
        yield filling(replace(deep, rows=64, columns=128, swap=1 - swap))
        yield filling(replace(deep, rows=64, columns=64, swap=swap))
    else:
        # Products that share a loop share the registers, and computed operands need room for their inputs.
        siblings = sum(
            each.dot.bound == product.dot.bound and each.dot.axes == product.dot.axes for each in found
        )
        siblings = siblings if len(stores) < siblings or siblings == 1 else 1
        accumulators = (1 << 17) // max(product.dot.dtype.bytes, 4) // power_of_two(siblings)
        if gpu.capability < 90 or outputs < gpu.multiprocessors * accumulators:
            accumulators //= 2
        if outputs >= gpu.multiprocessors * accumulators // 2:
            columns = max(accumulators // 128, LEAST_SIDE)
            yield replace(base, rows=128, columns=columns, warps=8, stages=3 if columns > 128 else 4)
            yield replace(base, rows=128, columns=max(columns // 2, LEAST_SIDE), warps=4, stages=3)
        yield filling(replace(base, rows=64, columns=128 if outputs >= 1 << 20 else 64))
