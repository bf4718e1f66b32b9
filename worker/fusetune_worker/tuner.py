"""Tunes modules on one device. This process never imports JAX: all that happens in a sandbox."""

from contextlib import ExitStack
from functools import partial
from typing import Self

from fusetune_schemas.config import FusionConfig
from fusetune_schemas.options import TuneOptions
from fusetune_worker.contract import Device, Job, Known, Tuned
from fusetune_worker.devices import exclusive
from fusetune_worker.protocol import Lab, Peaks
from fusetune_worker.remote import LAB, Remote
from fusetune_worker.tuning import tune

_CALIBRATION_SECONDS = 60.0


class Tuner:
    """Keeps a warm sandbox between jobs. It runs one job at a time."""

    def __init__(self, device: Device, *, lab_module: str = LAB) -> None:
        """`lab_module` is what the sandbox runs."""
        self.device = device
        self._lab = Remote(device, lab_module)
        self._peaks: Peaks | None = None
        self._trusts_peaks = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lab.close()

    def tune(self, module: bytes, options: TuneOptions, job: Job) -> Tuned | Known:
        """Raises `Refusal` or `Cancelled`."""
        job.report(0.0, "reading the module")
        with ExitStack() as held, self._lab.job(job.should_stop):
            # Only once the module is read, so that neither a refusal nor a hit waits for another job.
            take_device = partial(held.enter_context, exclusive(self.device, job.should_stop))
            result = tune(self._lab, self.device.target, module, options, job, take_device, self._calibrate)
        # The device may have been busy while it was measured.
        if isinstance(result, Tuned) and any(map(_beats_its_roofline, result.config.fusions)):
            self._trusts_peaks = False
        return result

    def _calibrate(self) -> None:
        """Tell the lab what the device can do."""
        if not self._peaks or not self._trusts_peaks:
            peaks = self._lab.within(_CALIBRATION_SECONDS, Lab.calibrate)()
            self._peaks, self._trusts_peaks = peaks | (self._peaks or peaks), True
        self._lab.setting_up(_CALIBRATION_SECONDS, Lab.assume)(self._peaks)


def _beats_its_roofline(fusion: FusionConfig) -> bool:
    return not fusion.cached and 0 < (fusion.tuned_seconds or 0) < (fusion.roofline_seconds or 0)
