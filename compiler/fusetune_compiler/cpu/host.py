"""The processor that this process runs on, and instruction sets in general."""

import os
import sys
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

CACHE_LINE = 64

# Kernels may use these extensions and no others, so a `.tuned` file loads wherever they are present.
_USABLE = frozenset(
    {
        *("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "lzcnt", "bmi", "bmi2"),
        *("avx", "avx2", "fma", "f16c"),
        *("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16"),
        *("neon", "fp-armv8"),
    }
)


@dataclass(frozen=True)
class Isa:
    triple: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= self.features

    def masks_loads_of(self, element_bytes: int) -> bool:
        """Otherwise LLVM loads the lanes one by one."""
        return self.has_avx512 or ("avx2" in self.features and element_bytes >= 4)

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32


def triple() -> str:
    return str(llvm.get_process_triple())


@cache
def features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present) & _USABLE


def isa() -> Isa:
    return Isa(triple(), features())


def threads() -> int:
    """The processors that this process may run on, by which XLA sizes its thread pool."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
