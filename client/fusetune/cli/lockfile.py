"""The lock file: for each module and target, the config that a build uses and the hash of its file."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from fusetune.failures import Exit, Failure
from fusetune.results import TuneResult, write_whole
from fusetune_schemas.base import Schema
from fusetune_schemas.options import InputRange


class Pin(Schema):
    module: str
    """Its path from the lock file. Lookups go by the hash."""
    module_sha256: str
    ranges: tuple[InputRange, ...]
    target: str
    config_id: str
    sha256: str


class _Document(Schema):
    format_version: Literal[1] = 1
    pins: tuple[Pin, ...]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class LockFile:
    path: Path

    def read(self) -> tuple[Pin, ...]:
        if not self.path.exists():
            return ()
        try:
            return _Document.model_validate_json(self.path.read_text("utf-8-sig")).pins
        except (pydantic.ValidationError, UnicodeError) as error:
            message = f"{self.path} is not a lock file, or is damaged, as by a merge conflict."
            raise Failure(Exit.USAGE, message) from error

    def find(self, module: Path, content: bytes, ranges: tuple[InputRange, ...], target: str | None) -> Pin:
        """`target` is an id or a platform, and may be left out while the module is locked for just one."""
        pins, digest = self.read(), sha256(content)
        same = [pin for pin in pins if (pin.module_sha256, pin.ranges) == (digest, ranges)]
        same = [pin for pin in same if pin.module == self._name(module)] or same
        found = {
            pin.target: pin for pin in same if target in (None, pin.target, pin.target.partition("-")[0])
        }
        if len(found) > 1:
            message = f"{self.path} has this module for {' and '.join(found)}. Choose one with --target."
            raise Failure(Exit.USAGE, message)
        if found:
            return found.popitem()[1]
        if not self.path.exists():
            cause = "does not exist"
        elif same:
            cause = f"has this module for {', '.join(pin.target for pin in same)}, not for {target}"
        elif any(pin.module == self._name(module) for pin in pins):
            cause = "is out of date: the module's bytes or ranges have changed"
        else:
            cause = "does not list this module"
        raise Failure(
            Exit.NOT_CACHED, f"{self.path} {cause}. Tune with --lock {self.path}, without --locked."
        )

    def record(
        self, module: Path, content: bytes, ranges: tuple[InputRange, ...], result: TuneResult
    ) -> None:
        new = Pin(
            module=self._name(module),
            module_sha256=sha256(content),
            ranges=ranges,
            target=result.config.target.id,
            config_id=result.config.id,
            sha256=sha256(result.archive),
        )
        with self._exclusive():
            old = self.read()
            pins = {(pin.module, pin.target): pin for pin in (*old, new)}
            if new not in old:  # An unchanged file keeps its time, which make goes by.
                document = _Document(pins=tuple(pins[key] for key in sorted(pins)))
                write_whole(self.path, f"{document.model_dump_json(indent=2)}\n".encode())

    def _name(self, module: Path) -> str:
        return Path(os.path.relpath(module, self.path.parent)).as_posix()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """For the jobs of a parallel build. The folder is locked, since the file is replaced."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
