"""The sizes past which a module is refused."""

MAX_BYTES = 256 << 20
MAX_INSTRUCTIONS = 500_000
"""Counted as if every call were inlined."""
MAX_NESTING = 100
"""Calls and regions inside one another."""
MAX_BRACKET_DEPTH = 400
MAX_SIGNATURE_BYTES = 1 << 40
"""Parameters and results together."""
