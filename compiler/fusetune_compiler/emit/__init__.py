"""The way back from a graph to StableHLO that XLA can run."""

from fusetune_compiler.emit.kernels import call_kernel, with_kernels
from fusetune_compiler.emit.writer import to_stablehlo

__all__ = ["call_kernel", "to_stablehlo", "with_kernels"]
