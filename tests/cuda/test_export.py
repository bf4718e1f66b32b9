import jax
import numpy as np
import pytest
from typer.testing import CliRunner

from fusetune.cli import app
from fusetune.failures import Failure
from fusetune_compiler.backends import local_targets
from fusetune_compiler.cuda.custom_call import TARGET
from tests.cuda.helpers import H100, rendering, rewritten, traced, tuned_file


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *options):
        (tmp_path / "model.tuned").write_bytes(content)
        CliRunner().invoke(app, ["export", "model.tuned", *options], catch_exceptions=False)
        return jax.export.deserialize(bytearray((tmp_path / "model.jaxexport").read_bytes()))

    return run


def test_a_gpu_module_is_exported_without_a_gpu(export):
    module = traced(lambda x, unused: jax.nn.softmax(x), "f64[4096,1024] s32[]")
    exported = export(tuned_file(rewritten(module, rendering(H100))))
    assert exported.platforms == ("cuda",)
    assert [(each.shape, each.dtype) for each in exported.in_avals] == [((4096, 1024), "f8"), ((), "i4")]
    assert TARGET in exported.mlir_module()


def test_a_module_without_kernels_runs_once_exported(export):
    exported = export(tuned_file(traced(lambda x: x + 1, "f32[3]"), local_targets()[0]))
    np.testing.assert_array_equal(exported.call(np.zeros(3, np.float32))[0], 1)


def test_refusals(export):
    cpu = tuned_file(traced(lambda x: x + 1, "f32[3]"), local_targets()[0], {"kernel": b"code"})
    with pytest.raises(Failure, match="CPU kernels cannot be exported"):
        export(cpu)
    with pytest.raises(Failure, match=r"not a \.tuned file"):
        export(b"text")
    with pytest.raises(Failure, match="would overwrite"):
        export(cpu, "-o", "model.tuned")
