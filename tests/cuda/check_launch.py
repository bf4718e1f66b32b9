"""What only a launch can show about XLA's PTX call."""

import statistics
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusetune_compiler.emit import call_kernel, to_stablehlo
from fusetune_compiler.ir.graph import Graph, Module
from fusetune_compiler.runtime import Program
from fusetune_worker.lab.gpu_clock import GpuClock
from fusetune_worker.lab.timing import Runner, elapsed
from tests.conformance.case import Case
from tests.conformance.cases import einsum, stencil, update
from tests.conformance.reference import fault
from tests.cuda.helpers import REFERENCE, diffusion, first_kernel, fusion_of, standardised, traced
from tests.cuda.real import BACKEND, ON_GPU, gpu_only


def program(function, signature, aliases=(), **knobs):
    """The function as one kernel, which gives each output in `aliases` the buffer of a donated input."""
    fusion, aliases = fusion_of(traced(function, signature)), dict(aliases)
    kernel = first_kernel(BACKEND, fusion, **(knobs if ON_GPU else {}))
    results = call_kernel(kernel, fusion.parameters, [each.type for each in fusion.results], aliases)
    module = Module(Graph(fusion.parameters, results), donated=frozenset(aliases.values()))
    return kernel, Program(to_stablehlo(module), kernel.objects)


def whole_numbers(signature):
    """Whose sums and products are exact in any order."""
    return Case("", signature.replace("]", "]:ties"), None).arrays()


def assert_equal(results, wanted):
    for result, each in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(result), each)


def test_one_kernel():
    (x,) = whole_numbers("f32[1001]")
    assert_equal(program(lambda x: x + 1, "f32[1001]")[1].function(x), [x + 1])


def test_several_outputs_and_several_launches():
    (x,) = whole_numbers("f32[30011,67]")
    kernel, made = program(lambda x: (x + 1, x.sum(0), x.max(1)), "f32[30011,67]")
    assert kernel.launches > 1
    assert_equal(made.function(x), [x + 1, x.sum(0), x.max(1)])


def test_shared_memory_above_48_kb():
    signature = "bf16[512,512] bf16[512,512]"
    knobs = {"rows": 128, "columns": 128, "depth": 64, "warps": 8, "stages": 4, "splits": 1}
    kernel, made = program(einsum("ik,kj->ij", jnp.float32), signature, **knobs)
    assert all(call.config.get("shared_mem_bytes", 1 << 16) > 48 << 10 for call in kernel.calls)
    a, b = whole_numbers(signature)
    assert_equal(made.function(a, b), [a.astype("f4") @ b.astype("f4")])


def test_a_graph_is_replayed_on_other_buffers():
    """The products need more than 48 KB of shared memory, which a graph's nodes must ask for too."""
    signature = "bf16[128,16384] bf16[16384,128]"
    knobs = {"rows": 128, "columns": 128, "depth": 64, "warps": 8, "stages": 4, "splits": 8}
    _, made = program(einsum("ik,kj->ij", jnp.float32), signature, **knobs)
    compiled = made.compile({"xla_gpu_graph_min_graph_size": 1})
    a, b = whole_numbers(signature)
    arguments = [jax.device_put((np.roll(a, turn, 0), b)) for turn in (0, 1, 2, 3)]
    results = [compiled(*each)[0] for each in (*arguments, arguments[0], arguments[0])]
    assert_equal(results, [np.roll(a.astype("f4") @ b.astype("f4"), turn, 0) for turn in (0, 1, 2, 3, 0, 0)])


def test_an_output_takes_a_donated_buffer():
    x, y = whole_numbers("f32[513,1025] f32[513,1025]")
    _, made = program(lambda x, y: (x + y, x - y), "f32[513,1025] " * 2, {0: 0, 1: 1})
    donated = [jnp.array(x), jnp.array(y)]
    addresses = [array.unsafe_buffer_pointer() for array in donated]
    results = made.function(*donated)
    assert [array.unsafe_buffer_pointer() for array in results] == addresses
    assert_equal(results, [x + y, x - y])


def test_an_update_in_place_passes_a_pointer_more_than_the_kernel_takes():
    signature = "f32[97,131] f32[9,40] s32[] s32[]"
    kernel, made = program(update, signature)
    assert kernel.updates
    arrays = (*whole_numbers(signature)[:2], np.int32(5), np.int32(77))
    # The fusion's parameters are in the order of their first use.
    by_type = {(array.shape, array.dtype): array for array in arrays[:2]}
    starts = iter(arrays[2:])
    given = [by_type[p.shape, p.dtype] if p.shape else next(starts) for p in made.parameters]
    assert_equal(made.function(*given), [update(*arrays)])


def test_hundreds_of_buffers():
    signature = "f32[333] " * 190
    arrays = whole_numbers(signature)
    assert_equal(
        program(lambda *xs: [x * 2 for x in xs], signature)[1].function(*arrays), [x * 2 for x in arrays]
    )


@pytest.mark.parametrize(
    ("function", "signature", "knobs"),
    [
        (diffusion, "f32[520,1000]", {"patch": 8}),
        (stencil, "bf16[520,1000]", {"patch": 4, "streaming": 1}),
        (standardised, "f32[8192,96]", {"piece": 128, "backwards": 1}),
        (jax.nn.softmax, "bf16[300,20001]", {"tile": 4096, "warps": 8, "stages": 3, "registers": 64}),
        (jnp.matmul, "bf16[2100,512] bf16[512,1536]", {"rows": 64, "columns": 128, "resident": 1}),
    ],
    ids=["patches", "padded patches", "pieces", "a limit on registers", "resident programs"],
)
def test_schedules_that_small_cases_do_not_get(function, signature, knobs):
    arrays = Case("", signature, None).arrays()
    results = [np.asarray(each) for each in program(function, signature, **knobs)[1].function(*arrays)]
    assert not (reason := fault(results, REFERENCE(traced(function, signature).graph, arrays))), reason


def test_offsets_beyond_32_bits():
    _, made = program(lambda x: x.max(1), f"s8[{(1 << 16) + 3},{1 << 15}]")
    x = jax.jit(lambda: jnp.zeros(((1 << 16) + 3, 1 << 15), jnp.int8).at[-1, -1].set(7))()
    assert_equal(made.function(x), [np.append(np.zeros((1 << 16) + 2), 7)])


@gpu_only
def test_the_gpu_s_clock_agrees_with_the_host_s_and_sees_a_cold_cache():
    clock, copy = GpuClock(), jax.jit(lambda x: [x + 1])

    def median(measure, elements):
        runner = Runner(copy, [jax.random.normal(jax.random.key(0), (elements,))])
        return statistics.median(measure(runner) for _ in range(21))

    on_device, on_host = median(clock, 1 << 29), median(elapsed, 1 << 29)
    idle, small = median(clock, 1), median(clock, 1 << 22)
    print(f"2 GiB: {on_device=:.6f} {on_host=:.6f}; 16 MiB: {small:.6f}; nothing: {idle:.6f} s")
    assert 0.8 * on_host < on_device < 1.05 * on_host
    # Its writes may stay in L2, but its reads must come from memory.
    assert idle < 20e-6
    assert small - idle > 0.4 * on_device / (1 << 7)


_ILLEGAL = """
import jax, numpy as np
from fusetune_compiler.cuda import timer
from fusetune_worker.lab.lab import device_works
timer.PTX = timer.PTX.replace("st.global.u64 [%address]", "st.global.u64 [%until]")
assert device_works()
try:
    timer.nanoseconds(timer.stamp(np.uint32(0)))
except jax.errors.JaxRuntimeError:
    print("raised; the device works:", device_works(), flush=True)
"""


@gpu_only
def test_an_illegal_access_is_noticed():
    """The sandbox must either die of it, or find its device broken. Then a fresh one takes over."""
    done = subprocess.run([sys.executable, "-c", _ILLEGAL], capture_output=True, text=True, timeout=120)
    assert "the device works: False" in done.stdout or done.returncode < 0, done.stdout + done.stderr
