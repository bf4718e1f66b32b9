from dataclasses import replace

import pytest

from fusetune_compiler import stablehlo
from fusetune_compiler.backend import Call, Kernel
from fusetune_compiler.emit import call_kernel, to_stablehlo, with_kernels
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Module, Node, get, parameter
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.ir.verifier import verify
from fusetune_schemas.config import FusionKind

TYPE = TensorType(DType.F32, (2, 3))
X, Y = parameter(TYPE), parameter(TYPE)
BODY = Graph((X, Y), (Node(Op.ADD, (X, Y), TYPE),))
KERNEL = Kernel((Call("add", (0, 1), (2,)),), 1, "", in_place=frozenset({(0, 0), (0, 1)}))
OTHER = Node(Op.NEGATE, (Y,), TYPE)


def fused(*operands):
    return get(Node(Op.FUSION, operands, (TYPE,), {"kind": FusionKind.LOOP}, (BODY,)), 0)


def substituted(results, donated=(), kernel=KERNEL):
    module = with_kernels(Module(Graph((X, Y), results), "", frozenset(donated)), {fingerprint(BODY): kernel})
    verify(module.graph)
    stablehlo.parse(to_stablehlo(module))
    return module.graph


def aliases(graph):
    return [node["aliases"] for node in graph.nodes if node.op is Op.KERNEL]


@pytest.mark.parametrize(
    ("results", "donated", "expected"),
    [
        pytest.param((fused(X, Y),), (), (), id="nothing is donated"),
        pytest.param((fused(X, Y),), (1,), ((0, 1),), id="the donor is overwritten"),
        pytest.param((fused(OTHER, Y),), (1,), ((0, 1),), id="its other reader runs first"),
        pytest.param((fused(X, Y), OTHER), (1,), (), id="its other reader may run later"),
        pytest.param((fused(X, Y), Y), (1,), (), id="it is also returned"),
        pytest.param((X, fused(X, Y)), (1,), (), id="its buffer goes to another result"),
    ],
)
def test_writing_in_place(results, donated, expected):
    assert aliases(substituted(results, donated)) == [expected]


def test_only_what_the_kernel_allows_is_written_in_place():
    assert aliases(substituted((fused(X, Y),), (1,), replace(KERNEL, in_place=frozenset()))) == [()]


def test_updates_always_alias():
    assert aliases(substituted((fused(X, Y), X), (), replace(KERNEL, updates={0: 0}))) == [((0, 0),)]


def test_a_loop_body_overwrites_what_it_carries():
    condition = Graph((X, Y), (Node(Op.CONSTANT, (), TensorType(DType.PRED), {"value": b"\0"}),))
    loop = Node(Op.WHILE, (X, Y), (TYPE, TYPE), {}, (condition, Graph((X, Y), (X, fused(X, Y)))))
    graph = substituted((get(loop, 1),))
    assert aliases(graph.results[0].operands[0].regions[1]) == [((0, 1),)]


def test_calls_are_chained_through_scratch():
    config = {"grid_x": 7, "kernel_data": 'say "\\é"\n'}
    calls = Call("first", (1,), (3,), config), Call("second", (3, 0), (2,))
    kernel = Kernel(calls, 2, "", scratch=(TensorType(DType.F32),))
    text = to_stablehlo(Module(Graph((X, Y), call_kernel(kernel, (X, Y), (TYPE,), {0: 0}))))
    module = stablehlo.parse(text)
    first, second, _ = module.body.operations[0].regions[0].blocks[0].operations
    assert {each.name: each.attr.value for each in first.attributes["backend_config"]} == config
    assert "grid_x = 7 : i32" in str(first)
    assert second.operands[0] == first.result
    assert "operand_index = 1" in str(second)
