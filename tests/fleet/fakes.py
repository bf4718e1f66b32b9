"""A quick stand-in for the tuner, whose "modules" are scripts that say how tuning them goes.

`python -m tests.fleet.fakes` runs a real worker around it.
"""

import io
import os
import signal
import time
import uuid
import zipfile
from pathlib import Path

from fusetune_schemas.base import Schema, digest
from fusetune_schemas.config import FusionConfig, FusionSearch, Outcome, Timing, TunedConfig
from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.target import Target
from fusetune_worker.contract import Cancelled, Known, Tuned

TARGET = Target(platform="cpu", device="Abacus", jaxlib="1.0", architecture="wood", threads=2)
OTHER_TARGET = Target(platform="cuda", device="Loom", jaxlib="1.0", architecture="sm_90")


class Script(Schema):
    program: str
    """Stands for all that the fingerprint sees."""
    name: str = "module"
    fusions: tuple[str, ...] = ("first", "second")
    outcome: Outcome = Outcome.TUNED
    speedup: float = 2
    needs_budget: float = 0
    seconds: float = 0
    """Spent on each fusion that is not cached."""
    gate: Path | None = None
    """After its first fusion, tuning waits for this file to exist."""
    fault: str | None = None
    """`bug` raises; `death` kills the worker."""
    padding: int = 0
    """Random bytes to add to the archive."""


def module(program="program", **script):
    return Script(program=program, **script).model_dump_json().encode()


def make_config(script, target=TARGET, budget=60, fusions=()):
    return TunedConfig(
        id=uuid.uuid4().hex,
        name=script.name,
        fingerprint=digest(script.program),
        target=target,
        outcome=script.outcome,
        speedup=script.speedup,
        stock=Timing(median=script.speedup * 1e-3, low=0, high=1, samples=9),
        tuned=Timing(median=1e-3, low=0, high=1, samples=9),
        stock_peak_bytes=0,
        tuned_peak_bytes=0,
        fusions=fusions,
        budget=budget,
        complete=budget >= script.needs_budget,
        tuning_seconds=0,
    )


class FakeTuner:
    def __init__(self, target=TARGET):
        self.target = target
        self.tunings = 0

    def tune(self, module, options, job):
        try:
            script = Script.model_validate_json(module)
        except ValueError:
            raise Refusal(ErrorCode.INVALID_MODULE, f"Not a module: {module[:20].decode('latin1')}") from None
        if known := job.find_config(digest(script.program)):
            return Known(known)
        if script.fault == "bug":
            raise ZeroDivisionError("oops")
        if script.fault == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        fusions = []
        for name in script.fusions:
            fusions.append(_search(name, script, job))
            job.report(len(fusions) / (len(script.fusions) + 1), f"searched {name}")
            _wait(job, lambda: not script.gate or script.gate.exists())
        self.tunings += 1
        config = make_config(script, self.target, options.budget, fusions)
        return Tuned(config, _archive(config, script.padding))


def _search(name, script, job):
    known = job.find_fusion(name)
    search = known or FusionSearch(
        fingerprint=name, knobs={"rows": 4}, stock_seconds=1e-3, tuned_seconds=5e-4
    )
    if not known:
        end = time.monotonic() + script.seconds
        _wait(job, lambda: time.monotonic() >= end)
        job.save_fusion(search)
    return FusionConfig(**search.model_dump(), name=name, kind="loop", ops=["add"], cached=bool(known))


def _wait(job, is_done):
    while not is_done():
        if job.should_stop():
            raise Cancelled
        time.sleep(0.01)


def _archive(config, padding):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", config.model_dump_json())
        archive.writestr("padding", os.urandom(padding))
        for fusion in config.fusions:
            archive.writestr(f"sources/{fusion.fingerprint}.txt", f"<kernel of {fusion.name}>")
    return file.getvalue()


if __name__ == "__main__":
    from fusetune.cli.common import database
    from fusetune.cli.logs import configure_logs
    from fusetune_schemas.settings import Settings
    from fusetune_worker.jobs.worker import Worker

    configure_logs()
    with database(queues=True) as opened:
        Worker(Settings(), opened, TARGET, FakeTuner()).run()
