"""This machine's copies of tuned modules: plain files, so a warm start needs no network or database."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fusetune_schemas.constants import CODEGEN_EPOCH, default_home

RECHECK_SECONDS = 600
"""How long copies are used before the keeper is sent to ask whether they have been revoked or replaced."""
TUNED, PENDING = ".tuned", ".pending"


@dataclass(frozen=True)
class Copies:
    """One folder for each kind of machine. Files are named by the hash of the submitted module."""

    folder: Path

    @classmethod
    def here(cls, platform: str) -> "Copies":
        return cls(_root() / f"{platform}-{_digest(repr(_machine(platform)).encode())[:16]}")

    def path(self, module: bytes, suffix: str = TUNED) -> Path:
        return self.folder / f"{_digest(module)}{suffix}"

    def drop(self, is_stale: Callable[[str], bool]) -> None:
        """Delete those whose config, given by its id, `is_stale`."""
        for path in self.folder.glob(f"*{TUNED}"):
            with suppress(OSError, zipfile.BadZipFile):
                if is_stale(json.loads(zipfile.Path(path, "config.json").read_bytes())["id"]):
                    path.unlink()

    @property
    def are_due(self) -> bool:
        stamp = self.folder / "checked"
        return not stamp.exists() or time.time() - stamp.stat().st_mtime > RECHECK_SECONDS

    def mark_checked(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "checked").touch()

    def call_keeper(self, platform: str, server: str | None) -> None:
        """Start the process that does the slow work. It may outlive this one."""
        command = [sys.executable, "-P", "-m", "fusetune.jitting.keeper", self.folder, platform]
        with (self.folder / "keeper.log").open("ab") as log:
            keeper = subprocess.Popen(
                [*map(str, command), str(os.getpid())],
                env={**os.environ, "FUSETUNE_SERVER": server or ""},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=keeper.wait, name="fusetune keeper", daemon=True).start()


def forget(config_id: str) -> None:
    for folder in _root().glob("*"):
        Copies(folder).drop(lambda found: found == config_id)


def _root() -> Path:
    return Path(os.environ.get("FUSETUNE_HOME") or default_home()).expanduser().absolute() / "jit"


def _machine(platform: str) -> tuple[object, ...]:
    """All that a target's id depends on, and the epoch. Building a `Target` would import pydantic."""
    import jax
    import jaxlib.version

    device = jax.local_devices(backend=platform)[0]
    common = (CODEGEN_EPOCH, jaxlib.version.__version__, os.environ.get("XLA_FLAGS", ""), device.device_kind)
    if platform != "cpu":
        return *common, getattr(device, "core_count", 0)
    import llvmlite.binding as llvm

    from fusetune_compiler.cpu import host

    return *common, llvm.get_host_cpu_name(), host.triple(), sorted(host.features()), host.threads()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
