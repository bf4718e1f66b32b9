"""Which nodes are more than a function of their operands."""

from fusetune_compiler.ir.graph import Node
from fusetune_compiler.ir.ops import Op


def is_pure(node: Node) -> bool:
    """Whether two copies of `node` always agree, so that either can stand for both."""
    if node.op is Op.OPAQUE and (
        node["name"] == "stablehlo.rng" or node.attributes.get("has_side_effect") == "true"
    ):
        return False
    return not node.regions or all(is_pure(inner) for region in node.regions for inner in region.nodes)
