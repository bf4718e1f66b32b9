"""The back ends by platform, and the targets that this machine offers."""

import os

import jaxlib
import llvmlite.binding as llvm

from fusetune_compiler.backend import Backend
from fusetune_compiler.cpu import host
from fusetune_compiler.cpu.backend import CpuBackend
from fusetune_schemas.target import Platform, Target


def open_backend(target: Target) -> Backend:
    return CpuBackend(host.Isa(target.architecture, frozenset(target.features)), target.threads)


def local_targets() -> list[Target]:
    """One for each device, in the order of their ordinals."""
    return [
        Target(
            platform=Platform.CPU,
            device=llvm.get_host_cpu_name(),
            jaxlib=jaxlib.__version__,
            architecture=host.triple(),
            features=tuple(sorted(host.features())),
            threads=host.threads(),
            xla_flags=os.environ.get("XLA_FLAGS", ""),
        )
    ]
