from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.runtime import as_function
from fusetune_worker.lab import calibration
from fusetune_worker.lab.lab import Lab
from fusetune_worker.protocol import Peaks
from fusetune_worker.verify.reference import WIDER, retype
from tests.compiler.helpers import trace
from tests.worker.helpers import lower

pytestmark = pytest.mark.usefixtures("x64")

SQUARE = jax.ShapeDtypeStruct((128, 128), "float32")


def lab_with(function, *arguments, **jit_options):
    lab = Lab(open_backend)
    lab.attach(local_targets()[0])
    lab.ingest(lower(function, *arguments, **jit_options), (), 2**32)
    return lab


def test_a_second_cut_gives_up_only_the_dots_that_it_is_asked_to():
    def two_layers(x, w):
        return jnp.exp(lax.optimization_barrier(jnp.tanh(x @ w)) @ w)

    lab = lab_with(two_layers, SQUARE, SQUARE)
    (first,) = lab.partition()
    kept, given_up = (site.fusion for site in first.sites)
    lab.loosen((given_up.fingerprint,))
    same, rest = (site.fusion for site in lab.partition()[1].sites)
    assert (same.fingerprint, rest.ops) == (kept.fingerprint, ("exp",))


def test_a_fusion_in_a_loop_counts_its_trips_and_is_timed_in_place():
    def steps(x, y):
        return lax.fori_loop(0, 5, lambda _, carry: jnp.tanh(y * 2 + carry), x)

    lab = lab_with(steps, SQUARE, SQUARE)
    (site,) = (site for site in lab.partition()[0].sites if "tanh" in site.fusion.ops)
    assert (site.fusion.runs, len(site.in_place)) == (5, 1)
    fusion = lab._rewriter.fusion(site.fusion.fingerprint)
    runners = fusion.runner(None), fusion.runner(fusion.space.seeds()[0])
    for runner in runners:
        arguments = runner.fresh_arguments()
        runner.function(*arguments)
        assert [argument.is_deleted() for argument in arguments] == [True, False]
    np.testing.assert_allclose(*(runner() for runner in runners), atol=1e-6)


def test_noise_in_a_calibration_changes_no_cut_and_a_far_slower_device_does():
    machine = open_backend(local_targets()[0]).machine

    def at(speed):
        peaks = Peaks(
            bytes_per_second={0: speed * machine.bytes_per_second},
            dot_flops_per_second=machine.dot_flops_per_second,
        )
        return calibration.calibrated(machine, peaks)

    assert at(0.3) == at(1.9) == at(2.1) == at(3.5) == machine
    assert at(0.2) == replace(machine, bytes_per_second=machine.bytes_per_second / 4)


def test_a_roofline_takes_the_bandwidth_of_the_cache_that_its_bytes_fit_in():
    peaks = Peaks(bytes_per_second={1 << 10: 4e9, 1 << 20: 1e9}, dot_flops_per_second=1e15)
    small, large = (trace(jnp.negative, jax.ShapeDtypeStruct((n,), "float32")).graph for n in (1000, 10**6))
    assert calibration.roofline(small, peaks) == pytest.approx(8e3 / 4e9)
    assert calibration.roofline(large, peaks) == pytest.approx(8e6 / 1e9)


CONVOLUTIONS = {
    "plain": ((2, 4, 9, 8), (6, 4, 3, 2), {}),
    "strided and dilated": ((2, 4, 9, 8), (6, 4, 3, 2), {"window_strides": (2, 3), "rhs_dilation": (2, 1)}),
    "transposed": ((2, 4, 5, 4), (6, 4, 3, 2), {"lhs_dilation": (2, 3)}),
    "grouped": ((2, 4, 9, 8), (6, 2, 3, 2), {"feature_group_count": 2}),
    "batch groups": ((6, 4, 9, 8), (6, 4, 3, 2), {"batch_group_count": 3}),
    "depthwise": ((2, 4, 9, 8), (8, 1, 3, 2), {"feature_group_count": 4}),
    "in other layouts": ((9, 2, 8, 4), (3, 6, 2, 4), {"dimension_numbers": ("HNWC", "HOWI", "CWNH")}),
}


@pytest.mark.parametrize(("source", "kernel", "options"), CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_the_reference_convolves_by_matrix_products(source, kernel, options):
    def convolve(x, k):
        return lax.conv_general_dilated(
            x, k, **{"window_strides": (1, 1), "padding": ((1, 2), (-1, 0)), **options}
        )

    random = np.random.default_rng(0)
    x, k = random.normal(size=source), random.normal(size=kernel)
    reference = retype(trace(convolve, x.astype("float32"), k.astype("float32")).graph, WIDER)
    assert all(node.op is not Op.CONVOLUTION for node in reference.nodes)
    np.testing.assert_allclose(
        as_function(to_stablehlo(Module(reference)))(x, k)[0], convolve(x, k), atol=1e-12
    )
