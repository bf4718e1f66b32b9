"""The simplifier's rewrites. A file lists its own in `RULES`, in the order that they are tried."""

from collections.abc import Callable

from fusetune_compiler.ir.graph import Node

Rule = Callable[[Node], Node | None]
"""Gives a simpler node with the same bits, or None."""
