import codecs

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler import jaxlib_private, stablehlo
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Module, constant, literal
from fusetune_compiler.ir.ops import Op, Precision
from fusetune_compiler.ir.types import DType
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.runtime import as_function
from tests.compiler.helpers import ops, parse, run, trace

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def program(x, unused, y):
    return x * y + jax.scipy.special.erf(x), jnp.sum(x, axis=1)


def forms():
    jitted = jax.jit(program, keep_unused=True, donate_argnums=2)
    lowered = jitted.lower(X, np.int32(0), X)
    hlo, mlir = lowered.as_text("hlo"), lowered.as_text(debug_info=True)
    proto = jaxlib_private.hlo_text_to_proto(hlo)
    assert 128 <= len(proto) < 128**2
    exported = jax.export.export(jax.jit(program, donate_argnums=2))(X, np.int32(0), X)
    return {
        "hlo": hlo.encode(),
        "hlo with a BOM and CRLF": codecs.BOM_UTF8 + hlo.replace("\n", "\r\n").encode(),
        "hlo in UTF-16": hlo.encode("utf-16"),
        "hlo after a comment": b"// module { constant({...})\n" + hlo.encode(),
        "module proto": proto,
        "dumped proto": bytes([10, len(proto) % 128 + 128, len(proto) // 128]) + proto,
        "mlir": mlir.encode(),
        "generic mlir": stablehlo.parse(mlir).operation.get_asm(print_generic_op_form=True).encode(),
        "portable artifact": stablehlo.portable(mlir),
        "jax.export": bytes(exported.serialize()),
    }


def test_every_form_gives_one_module():
    modules = {name: ingest(data) for name, data in forms().items()}
    prints = {name: fingerprint(module) for name, module in modules.items()}
    assert prints == dict.fromkeys(modules, prints["hlo"])
    assert len(modules["hlo"].graph.parameters) == 3
    assert (modules["hlo"].donated, modules["hlo"].aliases) == ({2}, {0: 2})
    assert "erf" in ops(modules["hlo"].graph)


def test_tuples_are_flattened_and_donations_renumbered():
    module = parse("""
        HloModule m, input_output_alias={ {1,0}: (0, {1}, may-alias) }, buffer_donor={ (1, {}) }
        ENTRY e {
          t = (s32[], f32[4]) parameter(0)
          y = f32[2] parameter(1)
          n = s32[] get-tuple-element(t), index=0
          x = f32[4] get-tuple-element(t), index=1
          inner = (f32[4], s32[]) tuple(x, n)
          ROOT r = (f32[2], (f32[4], s32[])) tuple(y, inner)
        }""")
    n, x, y = module.graph.parameters
    assert module.graph.results == (y, x, n)
    assert (module.donated, module.aliases) == ({1, 2}, {1: 1})


def test_fusions_and_bitcasts_are_inlined():
    module = parse("""
        HloModule m
        body {
          p = f32[2,3]{0,1} parameter(0)
          ROOT b = f32[6]{0} bitcast(p)
        }
        ENTRY e {
          x = f32[2,3]{0,1} parameter(0)
          f = f32[6]{0} fusion(x), kind=kLoop, calls=body
          ROOT r = f32[3,1,2]{0,2,1} bitcast(f)
        }""")
    assert ops(module.graph) == ["bitcast", "bitcast"]
    np.testing.assert_array_equal(run(module, X)[0], X.ravel("F").reshape(2, 3).T[:, None, :])


def test_results_are_logical_whatever_the_entry_layouts():
    module = parse("x = f32[2,3]{0,1} parameter(0) \n ROOT r = f32[2,3]{0,1} negate(x)")
    np.testing.assert_array_equal(run(module, X)[0], -X)


def test_regions_are_closed_and_keep_their_scalar_constants():
    module = parse("""
        func.func @main(%p: tensor<i1>, %x: tensor<2xf32>) -> tensor<2xf32> {
          %c = stablehlo.constant dense<2.0> : tensor<2xf32>
          %r = "stablehlo.if"(%p) ({
            %s = stablehlo.add %x, %c : tensor<2xf32>
            stablehlo.return %s : tensor<2xf32>
          }, {
            stablehlo.return %c : tensor<2xf32>
          }) : (tensor<i1>) -> tensor<2xf32>
          return %r : tensor<2xf32>
        }""")
    verify(module.graph)
    assert (module.graph.results[0].op, module.graph.results[0].captures) == (Op.CASE, 1)
    assert [run(module, p, X[0, :2])[0].tolist() for p in (True, False)] == [[2, 3], [2, 2]]


def test_scalar_predicates_and_bounds_are_broadcast():
    module = trace(lambda p, x: lax.select(p, x, lax.clamp(1.0, x, 2.0)), True, X)
    verify(module.graph)
    np.testing.assert_array_equal(run(module, False, X)[0], X.clip(1, 2))


def test_a_wider_reducer_gets_converted_operands():
    module = parse("""
        func.func @main(%x: tensor<4xbf16>, %z: tensor<bf16>) -> tensor<f32> {
          %r = "stablehlo.reduce"(%x, %z) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %s = stablehlo.add %a, %b : tensor<f32>
            stablehlo.return %s : tensor<f32>
          }) {dimensions = array<i64: 0>} : (tensor<4xbf16>, tensor<bf16>) -> tensor<f32>
          return %r : tensor<f32>
        }""")
    assert ops(module.graph) == ["convert", "convert", "reduce"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lax.square, ["multiply"]),
        (lambda x: lax.bitcast_convert_type(x, jnp.int32), ["bitcast_convert"]),
        (lambda x: lax.bitcast_convert_type(x, jnp.int8), ["opaque"]),
        (lambda x: lax.dot(x.T, x), ["transpose", "dot"]),
        (lambda x: lax.dot(x.T, x, precision="BF16_BF16_F32"), ["transpose", "opaque"]),
        (lambda x: lax.exp(x, accuracy=lax.AccuracyMode.DEFAULT), ["exp"]),
        (lambda x: lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST), ["opaque"]),
        (lambda x: lax.exp(x, accuracy=lax.Tolerance(atol=1e-3, rtol=0.0, ulps=1)), ["opaque"]),
    ],
)
def test_only_what_we_model_exactly_is_modelled(function, expected):
    assert ops(trace(function, X).graph) == expected


def test_all_of_an_exact_gelu_is_modelled():
    """From jax 0.12 it holds fused multiply-adds."""
    assert "opaque" not in ops(trace(lambda x: jax.nn.gelu(x, approximate=False), X).graph)


def test_a_total_order_stays_opaque():
    text = "x = f32[2] parameter(0) \n ROOT r = pred[2] compare(x, x), direction=LT, type="
    assert [ops(parse(text + kind).graph) for kind in ("FLOAT", "TOTALORDER")] == [["compare"], ["opaque"]]


def test_a_power_of_integers_stays_opaque():
    text = "x = {0}[2] parameter(0) \n ROOT r = {0}[2] power(x, x)"
    assert [ops(parse(text.format(dtype)).graph) for dtype in ("f32", "s32")] == [["power"], ["opaque"]]


@pytest.mark.parametrize("size", [3, 203])
@pytest.mark.parametrize("dtype", DType, ids=str)
def test_constants_keep_their_bits(dtype, size):
    is_integral = dtype.is_integer or dtype in (DType.PRED, DType.S4, DType.U4)
    values = np.array([0, 5, -3] if is_integral else [-0.0, 0.3, -np.inf])
    with np.errstate(all="ignore"):
        values = np.resize(values, size).astype(dtype.numpy)
    module = parse(to_stablehlo(Module(Graph((), (constant(values, dtype),)))))
    assert module.graph.results[0]["value"] == values.tobytes()
    np.testing.assert_array_equal(run(module)[0].astype(complex), values.astype(complex))


def test_negative_zero_survives_hlo_text():
    module = parse("""
        a = f32[2,2]{1,0} constant({ {-0, 1e-0}, {-0.5, 0} })
        b = s32[] constant(-0)
        ROOT r = (f32[2,2], s32[]) tuple(a, b)""")
    assert str(literal(module.graph.results[0]).tolist()) == "[[-0.0, 1.0], [-0.5, 0.0]]"


def test_erfc_is_modelled_bare_and_as_a_composite():
    text = """
        func.func @main(%x: tensor<f32>) -> tensor<f32> {{
          %r = {}
          return %r : tensor<f32>
        }}
        func.func private @decomposed(%x: tensor<f32>) -> tensor<f32> {{ return %x : tensor<f32> }}"""
    composite = 'stablehlo.composite "{}" %x {{decomposition = @decomposed}} : (tensor<f32>) -> tensor<f32>'
    spellings = "chlo.erfc %x : tensor<f32> -> tensor<f32>", *map(composite.format, ("chlo.erfc", "my.op"))
    assert [ops(parse(text.format(each)).graph) for each in spellings] == [["erfc"], ["erfc"], []]


def gelu(dtype):
    tensor = f"tensor<2x3x{dtype.mlir}>"
    return f"""func.func @main(%x: {tensor}) -> {tensor} {{
          %minus = stablehlo.negate %x : {tensor}
          %tail = chlo.erfc %minus : {tensor} -> {tensor}
          %r = stablehlo.multiply %x, %tail : {tensor}
          return %r : {tensor}
        }}"""


expands_erfc = pytest.mark.skipif(
    b"chlo.erfc" in stablehlo.portable(gelu(DType.F32)), reason="this jaxlib serialises erfc as a composite"
)


@expands_erfc
@pytest.mark.parametrize("dtype", [DType.BF16, DType.F16, DType.F32], ids=str)
def test_an_expanded_erfc_is_one_op_again_and_stock_computes_the_same_bits(dtype):
    expanded = stablehlo.portable(gelu(dtype))
    assert "erfc" not in str(stablehlo.parse(expanded))
    module, x = ingest(expanded), (X - 2.5).astype(dtype.numpy)
    assert ops(module.graph) == ["negate", "erfc", "multiply"]
    assert run(module, x)[0].tobytes() == np.asarray(as_function(expanded)(x)[0]).tobytes()


@expands_erfc
@pytest.mark.parametrize(
    ("old", "new"), [("dense<2.0", "dense<3.0"), ("abs %0", "abs %arg0"), (" LT,", " GT,")]
)
def test_what_only_resembles_erfc_stays_as_it_is(old, new):
    text = str(stablehlo.parse(stablehlo.portable(gelu(DType.F32))))
    assert "erfc" in ops(parse(text).graph)
    assert "erfc" not in ops(parse(text.replace(old, new, 1)).graph)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * x / x.sum(-1, keepdims=True),
        lambda x: jax.nn.gelu(x, approximate=False),
        lambda x: jnp.tril(jnp.arctan(x)),
        lambda x: x[:1].argmax(-1),
    ],
)
def test_hlo_and_stablehlo_share_a_fingerprint(function):
    lowered = jax.jit(function).lower(X)
    assert fingerprint(parse(lowered.as_text("hlo"))) == fingerprint(parse(lowered.as_text()))


@pytest.mark.parametrize(("options", "expected"), [("true, is_stable=true", [2, 1]), ("false", [0, 1])])
def test_top_k_can_be_archived(options, expected):
    module = parse(f"x = f32[3] parameter(0) \n ROOT r = (f32[2], s32[2]) topk(x), k=2, largest={options}")
    assert as_function(stablehlo.portable(to_stablehlo(module)))(X[0])[1].tolist() == expected


def test_a_splat_is_a_broadcast_scalar():
    module = parse("ROOT c = bf16[3] constant({1.5, 1.5, 1.5})")
    assert ops(module.graph) == ["constant", "broadcast"]
    assert literal(module.graph.nodes[0]) == 1.5


def test_constants_in_resources_are_read():
    module = parse("""
        func.func @main() -> tensor<2xf32> {
          %c = stablehlo.constant dense_resource<weights> : tensor<2xf32>
          return %c : tensor<2xf32>
        }
        {-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}""")
    assert literal(module.graph.results[0]).tolist() == [1, 2]


def test_a_long_chain_needs_no_recursion():
    lines = (f"x{n + 1} = f32[4] negate(x{n})" for n in range(20_000))
    module = parse("x0 = f32[4] parameter(0)\n" + "\n".join(lines))
    assert len(module.graph.nodes) == 20_001


@pytest.mark.parametrize(
    ("operand", "algorithm", "precision"),
    [
        ("bf16", "dot_bf16_bf16_f32", Precision.DEFAULT),
        ("f16", "dot_f16_f16_f32", Precision.DEFAULT),
        ("f32", "dot_f32_f32_f32", Precision.HIGHEST),
        ("f32", "dot_bf16_bf16_f32", None),
        ("f32", "dot_tf32_tf32_f32", None),
        ("bf16", "dot_bf16_bf16_bf16", None),
        ("bf16", "dot_bf16_bf16_f32_x3", None),
    ],
)
def test_a_dot_is_modelled_when_its_algorithm_says_nothing_new(operand, algorithm, precision):
    (dot,) = parse(f"""
        a = {operand}[4,4] parameter(0)
        ROOT d = f32[4,4] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
            algorithm={algorithm}
    """).graph.results
    assert dot.op is (Op.DOT if precision else Op.OPAQUE)
    assert dot.attributes.get("precision") == (precision and (precision, precision))
