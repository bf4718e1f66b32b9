from dataclasses import replace

import pytest

from fusetune_compiler.ir.build import reshape
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Node, parameter
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.printer import show
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.ir.verifier import MalformedGraph, verify
from tests.compiler.helpers import parse

MODULE = """HloModule m
reducer {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY e {
  left = f32[4,4] parameter(0)
  right = f32[4,4] parameter(1)
  start = f32[] constant(0)
  difference = f32[4,4] subtract(left, right)
  ROOT total = f32[4] reduce(difference, start), dimensions={1}, to_apply=reducer
}"""


def test_show():
    assert show(parse(MODULE)).splitlines()[:7] == [
        "module 'm'",
        "%0 = f32[4,4] parameter()  # left",
        "%1 = f32[4,4] parameter()  # right",
        "%2 = f32[4,4] subtract(%0, %1)  # difference",
        "%3 = f32[] constant() 0.0  # start",
        "%4 = f32[4] reduce(%2, %3) dimensions=(1)  # total",
        "  {",
    ]


def test_the_fingerprint_is_blind_to_names_metadata_and_order():
    lines = MODULE.replace("left", "other").replace("HloModule m", "HloModule n").splitlines()
    lines[9], lines[10] = lines[10] + ', metadata={op_name="f" source_file="/a.py"}', lines[9]
    assert fingerprint(parse("\n".join(lines))) == fingerprint(parse(MODULE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("constant(0)", "constant(-0)"),
        ("4", "5"),
        ("f32", "f16"),
        ("dimensions={1}", "dimensions={0}"),
        ("add(", "maximum("),
        ("(left, right)", "(right, left)"),
        ("(left, right)", "(left, left)"),
        ("HloModule m", "HloModule m, buffer_donor={ (0, {}) }"),
    ],
)
def test_the_fingerprint_sees_what_matters(old, new):
    assert fingerprint(parse(MODULE.replace(old, new))) != fingerprint(parse(MODULE))


def test_the_fingerprint_tells_one_random_draw_from_two():
    draws = """
        z = f32[] constant(0)
        a = f32[4] rng(z, z), distribution=rng_normal
        b = f32[4] rng(z, z), distribution=rng_normal
        ROOT r = f32[4] subtract(a, {})"""
    assert fingerprint(parse(draws.format("a"))) != fingerprint(parse(draws.format("b")))


X = parameter(TensorType(DType.F32, (2, 3)))
FUSION = Node(Op.FUSION, (X,), (X.type,), {"kind": "loop"}, (Graph((X,), (X,)),))


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        (parameter(X.type), "lists the parameters"),
        (FUSION, "without a get"),
        (Node(Op.GET, (FUSION,), X.type, {"index": 1}), "no such result"),
        (Node(Op.GET, (replace(FUSION, operands=()),), X.type, {"index": 0}), "regions do not fit"),
        (Node(Op.ADD, (X, reshape(X, (6,))), X.type), "another shape"),
        (Node(Op.NEGATE, (X,), TensorType(DType.S32, X.shape)), "another element type"),
        (Node(Op.TRANSPOSE, (X,), X.type), "attributes"),
        (Node(Op.TRANSPOSE, (X,), X.type, {"permutation": (1, 0)}), "shape is wrong"),
        (Node(Op.BROADCAST, (X,), X.type, {"broadcast_dimensions": (1, 0)}), "extents differ"),
        (reshape(X, (5,)), "another size"),
    ],
)
def test_the_verifier_names_the_fault(result, fault):
    with pytest.raises(MalformedGraph, match=fault):
        verify(Graph((X,), (result,)))
