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
    if tuned := _read_copy(copies, module):
        with suppress(OSError):  # Copies may be in a read-only image.
            if copies.are_due:
                copies.mark_checked()
                copies.call_keeper(platform, server)
    if tuned is None or _was_cut_short(tuned, policy.budget):
        from fusetune.jitting.misses import Miss

        tuned = Miss(module, name, platform, copies, policy, server).resolve() or tuned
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


def _read_copy(copies: Copies, module: bytes) -> Archive | None:
    """None if it is absent or damaged."""
    try:
        return archive.read(copies.path(module).read_bytes())
    except (OSError, LoadError):
        return None


def _was_cut_short(tuned: Archive, budget: float | None) -> bool:
    """Whether `budget` would continue its search. With none stated, any copy will do."""
    return not tuned.document["complete"] and tuned.document["budget"] < (budget or 0)
