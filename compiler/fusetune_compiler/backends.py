"""The back ends by platform, and the targets that this machine offers."""

import os

import jaxlib.version
import llvmlite.binding as llvm

from fusetune_compiler.backend import Backend
from fusetune_compiler.cpu import host
from fusetune_compiler.cuda import gpu
from fusetune_compiler.cuda.backend import CudaBackend
from fusetune_schemas.target import Platform, Target


def open_backend(target: Target) -> Backend:
    if target.platform is Platform.CUDA:
        model = gpu.Gpu(int(target.architecture.removeprefix("sm_")), target.threads)
        return CudaBackend(model, compilers=host.threads())
    from fusetune_compiler.cpu.backend import CpuBackend  # A GPU worker has no use for LLVM's code generator.

    return CpuBackend(host.Isa(target.architecture, frozenset(target.features)), target.threads)


def local_targets() -> list[Target]:
    """One for each GPU, in the order of their ordinals; or, on a machine without any, one for the CPU.
    Raises `gpu.SetupError` for a GPU that cannot be used."""
    xla_flags = os.environ.get("XLA_FLAGS", "")
    if gpu.is_expected():
        return [
            Target(
                platform=Platform.CUDA,
                device=device.device_kind,
                jaxlib=jaxlib.version.__version__,
                architecture=f"sm_{gpu.capability(device)}",
                threads=device.core_count,
                xla_flags=xla_flags,
            )
            for device in gpu.devices()
        ]
    return [
        Target(
            platform=Platform.CPU,
            device=llvm.get_host_cpu_name(),
            jaxlib=jaxlib.version.__version__,
            architecture=host.triple(),
            features=tuple(sorted(host.features())),
            threads=host.threads(),
            xla_flags=xla_flags,
        )
    ]
