"""From a module to its tuned program. Only a miss imports the client, the database or pydantic."""

import logging
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from fusetune.jitting.copies import Copies
from fusetune_compiler import archive
from fusetune_compiler.archive import Archive, LoadError
from fusetune_compiler.runtime import Program

log = logging.getLogger("fusetune.jit")


@dataclass(frozen=True)
class Policy:
    wait: bool
    server: str | None
    budget: float | None


def find(module: bytes, name: str, platform: str, policy: Policy) -> Program | None:
    """None where stock XLA is to run the module. No fault of the cache or the server stops the program."""
    server = policy.server or os.environ.get("FUSETUNE_SERVER")
    copies = Copies.here(platform)
    tuned = _read_copy(copies, module, policy.budget)
    if tuned is None:
        from fusetune.jitting.misses import Miss

        tuned = Miss(module, name, platform, copies, policy, server).resolve()
    else:
        with suppress(OSError):  # Copies may be in a read-only image.
            if copies.are_due:
                copies.mark_checked()
                copies.call_keeper(platform, server)
    if tuned is None:
        log.info("%s runs on stock XLA: it is not tuned yet", name)
        return None
    config = tuned.document
    if all(fusion["knobs"] is None for fusion in config["fusions"]):
        log.info("%s runs on stock XLA: %s (config %s)", name, config["reason"], config["id"])
        return None
    log.info("%s runs tuned, %.2f× faster than stock XLA (config %s)", name, config["speedup"], config["id"])
    return Program(tuned.stablehlo, tuned.objects)


@cache
def warn_once(message: str) -> None:
    warnings.warn(f"fusetune.jit: {message}", RuntimeWarning, stacklevel=2)


def _read_copy(copies: Copies, module: bytes, budget: float | None) -> Archive | None:
    """None if it is absent or damaged, or if its search was cut short by a budget below `budget`."""
    try:
        tuned = archive.read(copies.path(module).read_bytes())
    except (OSError, LoadError):
        return None
    return tuned if tuned.document["complete"] or tuned.document["budget"] >= (budget or 0) else None
