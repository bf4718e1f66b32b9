"""Every elementwise op as explicit vector code. `docs/numerics.md` states the results and their errors."""

from fusetune_compiler.cpu.math.arithmetic import Arithmetic
from fusetune_compiler.cpu.math.primitives import intrinsic, memory_type, register_type, splat

__all__ = ["Arithmetic", "intrinsic", "memory_type", "register_type", "splat"]
