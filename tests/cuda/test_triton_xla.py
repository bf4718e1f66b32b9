"""Rewritten modules, as far as XLA:GPU takes them without a device."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.cuda import timer
from fusetune_compiler.cuda.assemble import ptxas
from fusetune_compiler.cuda.custom_call import TARGET
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.export import export
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.runtime import Program
from tests.conformance.cases import adam, update
from tests.cuda.deviceless import compile_for_h100
from tests.cuda.helpers import A100, H100, compiling, rewritten, traced, tuned_file


def compiled(module):
    program = Program(to_stablehlo(module))
    return compile_for_h100(program.function, program.parameters, program.donated)


def launches(module):
    return [node for node in module.graph.nodes if node.op is Op.KERNEL]


def test_every_module_of_the_suite(shared, subtests):
    paths = sorted((shared / "suite" / "gpu").glob("*.hlo"))
    assert paths
    for path in paths:
        with subtests.test(path.stem):
            module = ingest(path.read_bytes())
            assert launches(rewritten(module, compiling(A100)))
            module = rewritten(module, compiling(H100))
            assert (
                compiled(module).as_text().count(f'custom_call_target="{TARGET}"')
                == len(launches(module))
                > 0
            )
            assert not any(node.op in (Op.DOT, Op.REDUCE) for node in module.graph.nodes)


@pytest.mark.parametrize(
    ("function", "signature", "donated"),
    [
        (adam, "f32[] " + "f32[512,512] " * 6, (1, 3, 4, 6)),
        (update, "f32[4096,512] f32[1024,512] s32[] s32[]", (0,)),
    ],
)
def test_donated_buffers_are_written_in_place(function, signature, donated):
    module = rewritten(traced(function, signature, donate_argnums=donated), compiling(H100))
    assert sum(len(node["aliases"]) for node in launches(module)) == len(donated)
    executable = compiled(module)
    assert not re.search(r"\bcopy\(", executable.as_text())
    assert executable.memory_analysis().temp_size_in_bytes < 4096


def test_attention_needs_no_memory_for_its_scores():
    def scratch_bytes(length):
        module = traced(
            lambda *x: jax.nn.dot_product_attention(*x, is_causal=True), f"bf16[2,{length},16,128] " * 3
        )
        return compiled(rewritten(module, compiling(H100))).memory_analysis().temp_size_in_bytes

    assert scratch_bytes(8192) < 8192 * 128


def test_the_timer_assembles_and_is_called():
    assert "Used" in ptxas(timer.PTX)
    assert TARGET in compile_for_h100(timer.stamp, [jnp.uint32(0)]).as_text()


_STRANGER = """
import sys
sys.modules.update(dict.fromkeys(["triton", "fusetune", "fusetune_compiler"]))
import jax
from tests.cuda.deviceless import compile_for_h100
exported = jax.export.deserialize(bytearray(sys.stdin.buffer.read()))
print(compile_for_h100(exported.call, exported.in_avals).as_text())
"""


def test_an_exported_module_compiles_without_fusetune_or_triton(request):
    module = rewritten(traced(jax.nn.softmax, "bf16[4096,1024]"), compiling(H100))
    done = subprocess.run(
        [sys.executable, "-c", _STRANGER],
        input=export(tuned_file(module)),
        capture_output=True,
        cwd=request.config.rootpath,
    )
    assert TARGET in done.stdout.decode(), done.stderr.decode()
