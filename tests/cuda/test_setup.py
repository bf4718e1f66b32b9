"""Finding GPUs, and what is said when they cannot be used."""

from importlib import metadata
from types import SimpleNamespace

import jax
import pytest

from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.cuda import gpu
from tests.cuda.helpers import A100, H100

CARDS = [
    SimpleNamespace(device_kind="NVIDIA H100 80GB HBM3", compute_capability="9.0", core_count=132),
    SimpleNamespace(device_kind="NVIDIA A100-SXM4-40GB", compute_capability="8.0", core_count=108),
]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One with a driver, and whatever cards and Triton the test gives it."""
    state = SimpleNamespace(cards=CARDS, triton=gpu.TRITON)

    def devices(platform):
        if not state.cards:
            raise RuntimeError(f"Unknown backend {platform}")
        return state.cards

    def version(name):
        if not state.triton:
            raise metadata.PackageNotFoundError(name)
        return state.triton

    monkeypatch.setattr(gpu, "DRIVER_FILES", (tmp_path,))
    monkeypatch.setattr(jax, "devices", devices)
    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return state


def test_each_gpu_is_a_target(machine):
    targets = local_targets()
    assert [(target.platform, target.architecture) for target in targets] == [
        ("cuda", "sm_90"),
        ("cuda", "sm_80"),
    ]
    assert [open_backend(target).gpu for target in targets] == [H100, A100]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cards": []}, "JAX cannot use this machine's GPU .Unknown backend cuda"),
        ({"triton": ""}, "need Triton 3.6.0, and this Python has none"),
        ({"triton": "3.9.0"}, "this Python has 3.9.0"),
        ({"cards": [SimpleNamespace(device_kind="Tesla T4", compute_capability="7.5")]}, "Tesla T4 is sm_75"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error(machine, fault, message):
    vars(machine).update(fault)
    with pytest.raises(gpu.SetupError, match=message):
        local_targets()


@pytest.mark.parametrize(("name", "value"), [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_the_cpu_can_be_asked_for(machine, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert [target.platform for target in local_targets()] == ["cpu"]
