"""The GPUs of this machine, and what the compiler must know of a model."""

import os
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

TRITON = "3.6.0"
WARP = 32
"""Threads."""
REGISTERS, MOST_REGISTERS = 1 << 16, 255
"""Of a multiprocessor, and of a thread."""
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))
"""What shows an NVIDIA GPU, on Linux and under WSL."""
_REMEDY = "Install fusetune's cuda extra, or set JAX_PLATFORMS=cpu to tune for the CPU instead."


class SetupError(RuntimeError):
    """The machine has a GPU that cannot be used. The message says why."""


@dataclass(frozen=True)
class Architecture:
    """The rates are rough ones for one multiprocessor of an A100 or H100. They only rank fusions."""

    shared_bytes: int
    """The most that one program may have."""
    bytes_per_second: float
    flops_per_second: float
    dot_flops_per_second: float


ARCHITECTURES = {
    80: Architecture(163 << 10, 16e9, 90e9, 2.4e12),
    90: Architecture(227 << 10, 23e9, 220e9, 5.5e12),
}


@dataclass(frozen=True)
class Gpu:
    capability: int
    multiprocessors: int

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.capability]


def capability(device: Any) -> int:
    return int(device.compute_capability.replace(".", ""))


def is_expected() -> bool:
    """Whether JAX was asked for CUDA or, if it was asked for nothing, the machine shows an NVIDIA GPU."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.split(",")[0] in ("cuda", "gpu")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(path.exists() for path in DRIVER_FILES)


def devices() -> list[Any]:
    """JAX's CUDA devices. Raises `SetupError` unless kernels can be compiled for all of them."""
    import jax

    # Looking must not take most of the memory of a GPU that a job may be using.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        found: list[Any] = jax.devices("cuda")
    except (RuntimeError, AssertionError) as error:
        # JAX asserts when a platform that was named has no device.
        raise SetupError(
            f"JAX cannot use this machine's GPU ({str(error) or 'it found none'}). {_REMEDY}"
        ) from error
    try:
        triton = metadata.version("triton")
    except metadata.PackageNotFoundError:
        triton = "none"
    if triton.partition("+")[0] != TRITON:
        raise SetupError(f"GPU kernels need Triton {TRITON}, and this Python has {triton}. {_REMEDY}")
    for device in found:
        if capability(device) not in ARCHITECTURES:
            raise SetupError(
                f"{device.device_kind} is sm_{capability(device)}, and fusetune compiles for"
                f" {' and '.join(f'sm_{each}' for each in ARCHITECTURES)}. Hide it with CUDA_VISIBLE_DEVICES,"
                " or set JAX_PLATFORMS=cpu to tune for the CPU instead."
            )
    return found
