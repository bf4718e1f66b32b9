"""A node's attributes and types, as MLIR writes them."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from fusetune_compiler.ir.graph import Node, literal
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, OTHER_ATTRIBUTES, Op
from fusetune_compiler.ir.types import DType, TensorType

_TYPED_FFI = "4 : i32"


@lru_cache(maxsize=4096)
def tensor(result: TensorType) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in result.shape)}{result.dtype.mlir}>"


def attributes_of(node: Node) -> dict[str, str]:
    return _SPECIAL.get(node.op, _integers)(node)


def dictionary(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{_string(key)} = {value}" for key, value in entries.items()) + "}"


def _string(text: str) -> str:
    return '"' + text.encode().decode("latin-1").translate(_ESCAPES) + '"'


_ESCAPES = {byte: f"\\{byte:02X}" for byte in range(256) if not 32 <= byte < 127 or chr(byte) in '"\\'}


def _array(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _integer(value: int | tuple[int, ...]) -> str:
    if isinstance(value, tuple):
        return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"
    return f"{value} : i64"


def _integers(node: Node) -> dict[str, str]:
    return {key: _integer(node[key]) for key in INTEGER_ATTRIBUTES.get(node.op, ())}


def _numbers(kind: str, values: Mapping[str, Any]) -> str:
    fields = (f"{key} = {list(v) if isinstance(v, tuple) else v}" for key, v in values.items())
    return f"#stablehlo.{kind}<{', '.join(fields)}>"


def _constant(node: Node) -> dict[str, str]:
    if not node.type.size:
        body = ""
    elif node.dtype is DType.PRED:  # How MLIR packs these depends on its version.
        body = str(literal(node).tolist()).lower()
    else:
        body = f'"0x{node["value"].hex()}"'
    return {"value": f"dense<{body}> : {tensor(node.type)}"}


def _compare(node: Node) -> dict[str, str]:
    return {"comparison_direction": f"#stablehlo<comparison_direction {node['direction'].name}>"}


def _dot(node: Node) -> dict[str, str]:
    return {
        "dot_dimension_numbers": _numbers("dot", {key: node[key] for key in INTEGER_ATTRIBUTES[Op.DOT]}),
        "precision_config": _precisions(node),
    }


def _precisions(node: Node) -> str:
    return _array(f"#stablehlo<precision {each.value}>" for each in node["precision"])


def _convolution(node: Node) -> dict[str, str]:
    def labels(key: str, first: str, second: str) -> str:
        names = dict(zip(node[key], (first, second, *map(str, range(node.type.rank))), strict=False))
        return _array(names[axis] for axis in sorted(names))

    inputs = f"{labels('input_dimensions', 'b', 'f')}x{labels('kernel_dimensions', 'o', 'i')}"
    return {
        **{key: value for key, value in _windowed(node).items() if not key.endswith("_dimensions")},
        "dimension_numbers": f"#stablehlo.conv<{inputs}->{labels('output_dimensions', 'b', 'f')}>",
        "precision_config": _precisions(node),
    }


def _scatter(node: Node) -> dict[str, str]:
    numbers = dict(node.attributes)
    promises = {key: str(numbers.pop(key)).lower() for key in OTHER_ATTRIBUTES[Op.SCATTER]}
    return promises | {"scatter_dimension_numbers": _numbers("scatter", numbers)}


def _gather(node: Node) -> dict[str, str]:
    numbers = dict(node.attributes)
    return {
        "slice_sizes": _integer(numbers.pop("slice_sizes")),
        "dimension_numbers": _numbers("gather", numbers),
    }


def _windowed(node: Node) -> dict[str, str]:
    attributes = _integers(node)
    del attributes["padding_low"], attributes["padding_high"]
    padding = [list(pair) for pair in zip(node["padding_low"], node["padding_high"], strict=True)]
    return attributes | {"padding": f"dense<{padding or ''}> : tensor<{len(padding)}x2xi64>"}


def _opaque(node: Node) -> dict[str, str]:
    return {key: value for key, value in node.attributes.items() if key != "name"}


def _row_major(types: Iterable[TensorType]) -> str:
    return _array(
        f"dense<{list(range(each.rank))[::-1] or ''}> : tensor<{each.rank}xindex>" for each in types
    )


def _kernel(node: Node) -> dict[str, str]:
    config = {key: _string(v) if isinstance(v, str) else f"{v} : i32" for key, v in node["config"]}
    aliases = (
        {
            "output_tuple_indices": (result,) if len(node.types) > 1 else (),
            "operand_index": operand,
            "operand_tuple_indices": (),
        }
        for result, operand in node["aliases"]
    )
    return {
        "call_target_name": _string(node["target"]),
        "api_version": _TYPED_FFI,
        "backend_config": dictionary(config),
        "operand_layouts": _row_major(operand.type for operand in node.operands),
        "result_layouts": _row_major(node.types),
        "output_operand_aliases": _array(_numbers("output_operand_alias", alias) for alias in aliases),
    }


_SPECIAL: dict[Op, Callable[[Node], dict[str, str]]] = {
    Op.COMPARE: _compare,
    Op.CONSTANT: _constant,
    Op.CONVOLUTION: _convolution,
    Op.DOT: _dot,
    Op.GATHER: _gather,
    Op.KERNEL: _kernel,
    Op.OPAQUE: _opaque,
    Op.REDUCE_WINDOW: _windowed,
    Op.SCATTER: _scatter,
    Op.SELECT_AND_SCATTER: _windowed,
}
