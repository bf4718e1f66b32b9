import io
import platform
import subprocess
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler import archive
from fusetune_compiler.cpu import host
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.runtime import LoadError, Program, as_function, load
from fusetune_schemas.config import Timing, TunedConfig
from fusetune_schemas.target import Target
from tests.compiler.helpers import parse, trace

X = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module")
def text():
    return to_stablehlo(trace(lambda x, y: x * 2 + y, X, X))


def tuned(text, objects=None, **target):
    timing = Timing(median=1, low=1, high=1, samples=1)
    here = {"platform": "cpu", "device": "a processor", "jaxlib": "0.10.2", "architecture": host.triple()}
    config = TunedConfig(
        **dict.fromkeys(("id", "name", "fingerprint"), "x"),
        **dict.fromkeys(("speedup", "stock_peak_bytes", "tuned_peak_bytes", "budget", "tuning_seconds"), 1),
        target=Target(**here | target),
        outcome="tuned",
        stock=timing,
        tuned=timing,
        fusions=(),
        complete=True,
    )
    return archive.write(config, text, objects or {}, {"abc": "source"})


def test_it_runs_eagerly_and_under_transformations(text):
    function = as_function(text)
    rows = np.stack([X, -X])
    np.testing.assert_array_equal(function(X, X), [3 * X])
    np.testing.assert_array_equal(jax.jit(lambda x: function(*function(x, x), x))(X), [7 * X])
    np.testing.assert_array_equal(lax.scan(lambda c, row: (*function(c, row), None), X, rows)[0], 5 * X)
    np.testing.assert_array_equal(jax.vmap(function, (1, None))(rows.T, X), [rows * 2 + X])
    with jax.disable_jit():
        np.testing.assert_array_equal(function(jnp.asarray(X), jnp.asarray(X)), [3 * X])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X,), "takes 2 arrays, but got 1"),
        ((X, X, X), "but got 3.*keep_unused"),
        ((X, X.reshape(2, 2)), r"Argument 1 is float32\[2,2\], but the module was tuned for float32\[4\]"),
        ((X.astype(np.int32), X), "Argument 0 is int32"),
        (({"x": X}, X), "flat arrays"),
    ],
)
def test_wrong_arguments_are_refused(text, arguments, words):
    with pytest.raises(TypeError, match=words):
        as_function(text)(*arguments)


def test_grad_is_refused(text):
    with pytest.raises(TypeError, match="Tune the gradient"):
        jax.grad(lambda x: as_function(text)(x, x)[0].sum())(X)


def test_it_donates_as_the_module_does():
    program = Program(to_stablehlo(trace(lambda x, y: x + y, X, X, donate_argnums=1)))
    x, y = jnp.array(X), jnp.array(X)
    program.function(x, y)
    assert (x.is_deleted(), y.is_deleted()) == (False, True)
    assert program.compile().memory_analysis().alias_size_in_bytes == X.nbytes
    np.testing.assert_array_equal(program.function(X, X), [2 * np.arange(4)])
    np.testing.assert_array_equal(X, np.arange(4))


def test_64_bit_modules_keep_their_width():
    program = Program(to_stablehlo(parse("x = f64[] parameter(0) \n ROOT r = f64[] add(x, x)")))
    assert np.asarray(program.function(np.float64(1 + 1e-12))[0]) == 2 + 2e-12
    assert program.compile().memory_analysis().output_size_in_bytes == 8


def test_a_random_key_is_taken_for_its_bits():
    key = jax.random.key(3)
    function = as_function(to_stablehlo(trace(jax.random.bits, key)))
    assert function(key) == (jax.random.bits(key),)


def test_an_archive_is_deterministic_and_reads_back(text):
    data = tuned(text, {"a": b"1", "b": b"2"})
    assert data == tuned(text, {"b": b"2", "a": b"1"})
    contents = archive.read(data)
    assert (contents.objects, contents.sources) == ({"a": b"1", "b": b"2"}, {"abc": "source"})
    assert zipfile.ZipFile(io.BytesIO(data)).read("sources/abc.txt") == b"source"


def test_a_fresh_process_loads_lapack_calls_without_the_compiler(tmp_path):
    path = tmp_path / "cholesky.tuned"
    path.write_bytes(tuned(to_stablehlo(trace(jnp.linalg.cholesky, np.eye(2, dtype=np.float32)))))
    script = """if True:
        import sys, numpy
        from fusetune_compiler.runtime import load
        print(load(sys.argv[1])(numpy.eye(2, dtype="f4") * 9)[0].tolist())
        heavy = "compiler.ingest", "compiler.passes", "compiler.tiles", "llvmlite"
        print([name for name in sys.modules if name.endswith(heavy)])"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.splitlines() == ["[[3.0, 0.0], [0.0, 3.0]]", "[]"]


def test_damage_is_refused(text):
    data = tuned(text)
    middle = len(data) // 2
    for damaged in (b"", text.encode(), data[:middle], data[:middle] + bytes(8) + data[middle + 8 :]):
        with pytest.raises(LoadError, match=r"not a \.tuned file"):
            load(damaged)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"architecture": "riscv64-unknown-linux-gnu"}, "this machine is"),
        ({"features": ("avx9000",)}, "lacks avx9000"),
        ({"platform": "cuda", "architecture": "sm_1"}, "no cuda device|this GPU is"),
    ],
)
def test_other_hardware_is_refused_before_anything_is_linked(text, target, words):
    with pytest.raises(LoadError, match=words):
        load(tuned(text, {"kernel": b"not object code"}, **target))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that gives memory back")
def test_after_loading_kernels_buffers_are_not_faulted_in_again_for_each_call(text):
    script = """if True:
        import resource, sys, numpy
        from unittest import mock
        from fusetune_compiler.cpu import link
        from fusetune_compiler.runtime import Program

        def faults():
            for _ in range(3):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                [numpy.ones(3 << 20, "u1") for _ in range(8)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(faults())
        with mock.patch.object(link, "register"):
            Program(sys.argv[1], {"kernel": b""})
        print(faults())"""
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script, text]).split())
    assert 10 * after < before
