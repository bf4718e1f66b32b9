"""Turns a sort into a bitonic network, whose comparisons run as vectors on all threads.

Each element becomes one integer, its key above its position. That keeps equal keys in order, and the sorted
integers say where to fetch each result.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fusetune_compiler.backend import Machine
from fusetune_compiler.ingest.tracing import traced
from fusetune_compiler.ir.build import is_elementwise, on_elements, results_of
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import Kind
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.outline import replaced

_LEAST_ELEMENTS = 1 << 10
_LONGEST_INTEGERS = 1 << 14
"""XLA compares integers fast enough to beat a longer network, or one whose rows cannot fill a vector."""
_LANES = 8
_TOTAL_ORDER = "#stablehlo<comparison_type TOTALORDER>"
_DIRECTIONS = {f"#stablehlo<comparison_direction {each.name}>": each for each in Direction}


def sort_expansion(graph: Graph, machine: Machine) -> PassResult:
    def rewrite(region: Graph) -> Graph:
        replacements: dict[Node, Node] = {}
        for node in region.nodes:
            if node.op is Op.OPAQUE and node["name"] == "stablehlo.sort":
                values = region.users[node] if isinstance(node.result, tuple) else [node]
                is_cut_short = all(user.op is Op.SLICE for value in values for user in region.users[value])
                results = _expanded(node, is_cut_short=is_cut_short and not set(values) & set(region.results))
                replacements |= {
                    value: results[value.attributes.get("index", 0)] for value in values if results
                }
        return replaced(region, replacements)

    return PassResult(graph, changed=False) if machine.sorts_fast else everywhere(graph, rewrite)


def _expanded(sort: Node, *, is_cut_short: bool) -> tuple[Node, ...]:
    (comparator,), shape = sort.regions, sort.types[0].shape
    axis = int(sort.attributes.get("dimension", "-1").split()[0]) % len(shape)  # As in "1 : i64".
    is_large = _LEAST_ELEMENTS <= sort.types[0].size < 1 << 31 and shape[axis] > 1
    if not is_large or sort.captures or any(each.dtype.kind is Kind.OTHER for each in sort.types):
        return ()
    direction, key = _direction(comparator.results[0]), _key(comparator)
    if direction not in (Direction.LT, Direction.GT) or key is None:
        return ()
    if is_cut_short and direction is Direction.GT:
        return ()  # XLA makes a top-k of it.
    if len(sort.operands) > 1 and sort.attributes.get("is_stable") != "true":
        return ()  # Users may count on XLA's order of equal keys, though it is not promised.
    if key.results[0].dtype.is_integer and shape[axis] > min(_LONGEST_INTEGERS, sort.types[0].size // _LANES):
        return ()
    # A producer that is fused twice may round in two ways, and the keys would then be of other values.
    barrier = Node(Op.OPAQUE, sort.operands, sort.result, {"name": "stablehlo.optimization_barrier"})
    operands = results_of(barrier)
    keys = on_elements(key, *operands, name=sort.name)
    return traced(partial(_sorted, axis=axis, descending=direction is Direction.GT), keys, *operands)


def _direction(test: Node) -> Direction | None:
    """None unless it orders all numbers of at most 32 bits."""
    if len(test.operands) != 2 or test.operands[0].dtype.bytes > 4:
        return None
    if test.op is Op.COMPARE and test.operands[0].dtype.is_integer:
        return Direction(test["direction"])
    is_total = test.op is Op.OPAQUE and test.attributes.get("compare_type") == _TOTAL_ORDER
    return _DIRECTIONS[test["comparison_direction"]] if is_total else None


def _key(comparator: Graph) -> Graph | None:
    """The function of an element whose values the comparator compares, if there is one."""
    sides = [
        Graph(comparator.parameters[side::2], (value,))
        for side, value in enumerate(comparator.results[0].operands)
    ]
    is_key = len(sides) == 2 and all(map(is_elementwise, sides)) and len(set(map(fingerprint, sides))) == 1
    return sides[0] if is_key else None


def _sorted(keys: jax.Array, *operands: jax.Array, axis: int, descending: bool) -> list[jax.Array]:
    # Rows that can fill a vector lie side by side, so that no exchange moves between lanes.
    along = 0 if keys.size >= _LANES * keys.shape[axis] else keys.ndim - 1
    ranks = jnp.moveaxis(_as_integers(keys), axis, along)
    positions = lax.broadcasted_iota(jnp.int64, ranks.shape, along)
    order = _network((~ranks if descending else ranks) << 32 | positions, along).astype(jnp.int32)
    return [
        jnp.take_along_axis(each, jnp.moveaxis(order, along, axis), axis, mode="clip") for each in operands
    ]


def _as_integers(keys: jax.Array) -> jax.Array:
    """Values in the range of s32, in the order of `keys`."""
    if jnp.issubdtype(keys.dtype, jnp.floating):
        bits = lax.bitcast_convert_type(keys, f"int{8 * keys.dtype.itemsize}")
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits).astype(jnp.int64)
    return keys.astype(jnp.int64) - (1 << 31 if keys.dtype == jnp.uint32 else 0)


def _network(values: jax.Array, axis: int) -> jax.Array:
    """Every exchange puts the lesser first, so a missing partner is no harm."""
    length = values.shape[axis]
    # A merge compares each element with its mirror image, and then with ever nearer neighbours.
    masks = [
        (2 << step) - 1 if step == merge else 1 << step
        for merge in range((length - 1).bit_length())
        for step in range(merge, -1, -1)
    ]

    def exchange(values: jax.Array, mask: jax.Array) -> jax.Array:
        own = jnp.arange(length, dtype=jnp.int32)
        partner = jnp.where(own ^ mask < length, own ^ mask, own)
        others = jnp.take(values, partner, axis, mode="clip")
        is_first = lax.broadcast_in_dim(own < partner, values.shape, [axis])
        return jnp.where(is_first, jnp.minimum(values, others), jnp.maximum(values, others))

    # Two steps to a trip write to two buffers by turns, where one step would be copied back.
    def trip(values: jax.Array, pair: jax.Array) -> tuple[jax.Array, None]:
        return exchange(lax.optimization_barrier(exchange(values, pair[0])), pair[1]), None

    pairs = np.array(masks + [0] * (len(masks) % 2), np.int32).reshape(-1, 2)  # A mask of 0 moves nothing.
    return lax.scan(trip, values, jnp.asarray(pairs))[0]
