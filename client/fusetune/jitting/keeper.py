"""The process behind `fusetune.jit` that tunes pending modules, and drops copies that are no longer served.

python -m fusetune.jitting.keeper FOLDER PLATFORM PID
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import filelock
import psutil

from fusetune.jitting.copies import PENDING, Copies

_IDLE_PERCENT = 10
_IDLE_SECONDS = 2.0


def keep(copies: Copies, platform: str, program: int) -> None:
    """One keeper works at a time. `program` is the process that asked."""
    copies.drop(_is_stale)
    # A module may arrive just as the lock is let go, from a program whose own keeper has given way.
    while any(copies.folder.glob(f"*{PENDING}")):
        try:
            with filelock.FileLock(copies.folder / "keeper.lock", blocking=False):
                _tune_pending(copies, platform, program)
        except filelock.Timeout:
            return


def _is_stale(config_id: str) -> bool:
    """Whether a config is known to be revoked or replaced."""
    from fusetune_schemas.problems import Rejection

    with suppress(Rejection):
        if os.environ.get("FUSETUNE_SERVER"):
            from fusetune.client import Client

            with Client(patience=0) as client:
                return not client.entry(config_id).served
        from fusetune.local import Local
        from fusetune_store import catalog

        with Local() as local, local.database.connect() as connection:
            return not catalog.get_entry(connection, config_id).served
    return False


def _tune_pending(copies: Copies, platform: str, program: int) -> None:
    from fusetune.local import Local
    from fusetune_schemas.config import Outcome
    from fusetune_schemas.errors import Refusal
    from fusetune_schemas.options import TuneOptions
    from fusetune_schemas.problems import Rejection

    with Local() as local:
        for path in sorted(copies.folder.glob(f"*{PENDING}")):
            _wait_until_idle(program)
            content = path.read_bytes()
            path.unlink()  # Whatever happens next, this module must not hold up the others.
            errand = json.loads(content)
            module, options = errand["module"].encode(), TuneOptions(budget=errand["budget"])
            try:
                result = local.tune(module, options, target=platform)
            except (Refusal, Rejection) as error:
                print(f"{errand['name']}: {error}", flush=True)
                continue
            if result.config.outcome is not Outcome.DEGRADED:
                result.save(copies.path(module))
            print(f"{errand['name']}: {result.config.outcome}, {result.config.speedup:.2f}×", flush=True)


def _wait_until_idle(program: int) -> None:
    """Tuning beside a busy program would slow it, and spoil the timings."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(program)
        while process.cpu_percent(_IDLE_SECONDS) > _IDLE_PERCENT:
            pass


if __name__ == "__main__":
    keep(Copies(Path(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
