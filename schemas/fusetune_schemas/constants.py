"""What a warm start of `fusetune.jit` must know. Unlike the schemas, this imports without pydantic."""

from pathlib import Path
from typing import Final

CODEGEN_EPOCH = 4
"""Part of every cache key. Raise it whenever a fix changes what kernels compute."""

FORMAT_VERSION: Final = 1
"""Of configs, and so of `.tuned` files."""


def default_home() -> Path:
    return Path.home() / ".cache" / "fusetune"
