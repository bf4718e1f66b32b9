"""A tuned module, verified and timed again by the lab that tuning uses."""

from pydantic import computed_field

from fusetune.machine import open_lab, pick_device, probe_devices
from fusetune_compiler import archive
from fusetune_schemas.base import Schema
from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.options import InputRange
from fusetune_worker.devices import exclusive
from fusetune_worker.protocol import Finding, Lab, Race
from fusetune_worker.remote import Remote, refusing
from fusetune_worker.sandbox.process import Failure, Raised
from fusetune_worker.tuning import COMPILE_SECONDS, read, seconds_for_size


class Benchmark(Schema):
    config_id: str
    device: str
    claimed_speedup: float
    check: Finding
    race: Race | None
    """None where the check found a fault."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float | None:
        return self.race.speedup if self.race else None


def benchmark(module: bytes, tuned: bytes, ranges: tuple[InputRange, ...] = ()) -> Benchmark:
    """Raises `Refusal` unless `tuned` was made from `module`, and can run here."""
    try:
        config = archive.read(tuned).config
    except archive.LoadError as error:
        raise Refusal(ErrorCode.INVALID_MODULE, str(error)) from error
    device = pick_device(probe_devices(), config.target.platform)
    limit = 8 * (COMPILE_SECONDS + seconds_for_size(module)) + 1000 * config.stock.median
    with open_lab(device) as lab:
        fingerprint = read(lab, module, ranges).fingerprint
        if fingerprint != config.fingerprint:
            raise Refusal(
                ErrorCode.INVALID_OPTIONS,
                f"The .tuned file is for another module: {config.name}, with fingerprint"
                f" {config.fingerprint[:12]}, not {fingerprint[:12]}.",
            )
        with exclusive(device, lambda: False):
            check = _check(lab, tuned, limit)
            race = None if check.fault else _race(lab, tuned, limit)
    return Benchmark(
        config_id=config.id,
        device=device.target.device,
        claimed_speedup=config.speedup,
        check=check,
        race=race,
    )


def _check(lab: Remote, tuned: bytes, seconds: float) -> Finding:
    try:
        return lab.within(seconds, Lab.check)(tuned)
    except Raised as failure:
        raise Refusal(ErrorCode.INVALID_MODULE, f"Loading the tuned module {failure}") from None
    except Failure as failure:
        return Finding(fault=f"it {failure}")


def _race(lab: Remote, tuned: bytes, seconds: float) -> Race:
    lab.restart()  # Timing wants a heap that verification has not churned.
    with refusing(ErrorCode.INTERNAL, "Timing the module"):
        return lab.within(seconds, Lab.race)(tuned)
