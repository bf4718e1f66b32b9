import jax
import numpy as np
import pytest

from fusetune_compiler import jaxlib_private
from fusetune_compiler.ingest import ingest, limits
from fusetune_schemas.errors import ErrorCode, Refusal

SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"


def hlo(*lines, header="", before=""):
    return "\n".join((f"HloModule m{header}", f"{before}ENTRY e {{", "x = f32[4] parameter(0)", *lines, "}"))


def function(name, *lines, type="tensor<4xf32>"):
    return "\n".join((f"func.func @{name}(%x: {type}) -> {type} {{", *lines, f"return %r : {type}", "}\n"))


def call(result, callee, operand="x"):
    return f"%{result} = func.call @{callee}(%{operand}) : (tensor<4xf32>) -> tensor<4xf32>"


def custom(target):
    return hlo(f'ROOT r = f32[4] custom-call(x), custom_call_target="{target}"')


NEGATE = "%r = stablehlo.negate %x : tensor<4xf32>"
DOUBLING = function("f0", NEGATE) + "".join(
    function("main" if n == 40 else f"f{n}", call("a", f"f{n - 1}"), call("r", f"f{n - 1}", "a"))
    for n in range(1, 41)
)
METADATA = 'metadata={op_name="f/neg" source_file="f.py" source_line=9}'
ALL_REDUCE = "ROOT r = f32[4] all-reduce(x), to_apply=sum, replica_groups="
FOREVER = """
c {
  p = f32[4] parameter(0)
  ROOT t = pred[] constant(true)
}
b { ROOT q = f32[4] parameter(0) }
"""

CASES = {
    ErrorCode.INVALID_MODULE: [
        (" \n", "empty"),
        ("dear compiler", "not HLO text"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not HLO text"),
        ("HloModule m\n" + SUM, "no ENTRY"),
        (hlo("ROOT r = f32[4] negate(y)"), "line 4"),
        (hlo(header=", entry_computation_layout={(f32[8])->f32[4]}"), r"\(f32\[8\]\), but .* \(f32\[4\]\)"),
        (hlo("ROOT y = f32[4] parameter(2)"), r"without parameter\(1\)"),
        (hlo("t = (f32[4]) tuple(x)", "ROOT r = f32[4] get-tuple-element(t), index=1"), "Line 5: t has no"),
        (hlo("ROOT r = f32[5] negate(x)"), "^Line 4: .* requires compatible types [a-z ]*$"),
        (hlo(f"y = f32[5] negate(x), {METADATA}", "ROOT r = f32[5] abs(y)"), "^Line 4: "),
        (jaxlib_private.hlo_text_to_proto(hlo(f"ROOT y = f32[5] negate(x), {METADATA}")), "^At f/neg: "),
        (hlo("ROOT r = () tuple()"), "returns nothing"),
        (jaxlib_private.hlo_text_to_proto(hlo())[:-9], "cut off"),
        (function("main", "%r = stablehlo.negate %y : tensor<4xf32>"), "^Line 2: .*undeclared"),
        (function("a", NEGATE) + function("b", NEGATE), "none is @main"),
        (
            function("main", "%r = stablehlo.not %x : tensor<4xi2>", type="tensor<4xi2>"),
            "i2 is not supported",
        ),
    ],
    ErrorCode.ELIDED_CONSTANT: [
        (hlo("ROOT c = f32[64] constant({...})"), "Line 4.*xla_dump_large_constants"),
        (hlo("// A comment", "ROOT c = f32[64] constant({...})").replace("\n", "\r"), "Line 5"),
        (function("main", "%r = stablehlo.constant dense_resource<__elided__> : tensor<4xf32>"), "values"),
    ],
    ErrorCode.OPTIMIZED_MODULE: [
        (custom("__cudnn$convForward"), "before_optimizations"),
        (hlo("ROOT r = f32[2] bitcast(x)"), "before_optimizations"),
    ],
    ErrorCode.SEVERAL_DEVICES: [
        (hlo(ALL_REDUCE + "{{0,1}}", before=SUM), "all_reduce"),
        (hlo(ALL_REDUCE + "{}", before=SUM), "all_reduce"),
        (hlo("ROOT r = u32[] replica-id()", header=", replica_count=8"), "8 replicas"),
        (
            f"module attributes {{mhlo.num_partitions = 2 : i32}} {{{function('main', NEGATE)}}}",
            "2 partitions",
        ),
    ],
    ErrorCode.DYNAMIC_SHAPE: [
        (hlo("ROOT y = f32[?] parameter(1)"), "dynamic"),
        (hlo("ROOT y = f32[<=8] parameter(1)"), "dynamic"),
    ],
    ErrorCode.FORBIDDEN_OPERATION: [
        (custom("__gpu$xla.gpu.ptx"), "^Line 4: .*allow-list"),
        (custom("xla_ffi_python_cpu_callback"), "Python callback"),
        (hlo("t = token[] after-all()", "o = token[] outfeed(x, t)", "ROOT r = f32[4] negate(x)"), "outfeed"),
        (
            function("main", "%r = stablehlo.custom_call @run(%x) : (tensor<4xf32>) -> tensor<4xf32>"),
            "Line 2",
        ),
    ],
    ErrorCode.TOO_LARGE: [
        ("module {" * 50_000, "nested 50,000 deep"),
        (DOUBLING, "500,000 instructions"),
        (function("main", call("r", "main")), "recursive"),
        (hlo("ROOT y = f32[1000000,1000000] parameter(1)"), "7,451 GiB"),
    ],
    ErrorCode.TIMEOUT: [(hlo("ROOT w = f32[4] while(x), condition=c, body=b", before=FOREVER), "never ends")],
}


@pytest.mark.parametrize(
    ("code", "source", "words"),
    [pytest.param(code, *case, id=case[1]) for code, cases in CASES.items() for case in cases],
)
def test_a_refusal_names_its_cause(code, source, words):
    with pytest.raises(Refusal, match=words) as refusal:
        ingest(source if isinstance(source, bytes) else source.encode())
    assert refusal.value.code is code


def test_a_collective_over_one_device_is_accepted():
    assert (
        ingest(hlo(ALL_REDUCE + "{{0}}", before=SUM).encode()).graph.results[0]["name"].endswith("all_reduce")
    )


def test_too_many_bytes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(Refusal, match="the limit is 10"):
        ingest(hlo().encode())


def test_an_export_must_have_fixed_shapes_and_one_platform():
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch"), np.float32)
    negate = jax.jit(lambda x: -x)
    with pytest.raises(Refusal, match="dynamic"):
        ingest(bytes(jax.export.export(negate)(batch).serialize()))
    with pytest.raises(Refusal, match="one platform"):
        ingest(bytes(jax.export.export(negate, platforms=["cpu", "tpu"])(1.0).serialize()))
