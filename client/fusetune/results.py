"""What tuning gives, whether it ran here or on a server."""

import os
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from fusetune_schemas.config import TunedConfig


@dataclass(frozen=True)
class TuneResult:
    config: TunedConfig
    archive: bytes = field(repr=False)
    """The `.tuned` file."""
    cached: bool

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `.tuned` file."""
        write_whole(Path(path), self.archive)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that a build never finds half of one."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        path.write_bytes(content)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
