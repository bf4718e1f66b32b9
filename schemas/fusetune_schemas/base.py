"""What all schemas share."""

import hashlib

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """An immutable record."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


def digest(*parts: str) -> str:
    """A SHA-256 over `parts` in which the boundaries between them count."""
    return hashlib.sha256("".join(f"{len(part)}:{part}" for part in parts).encode()).hexdigest()
