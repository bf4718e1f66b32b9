"""This machine's devices, and a lab on one of them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_worker.contract import Device
from fusetune_worker.devices import find_devices
from fusetune_worker.remote import Remote


def probe_devices() -> list[Device]:
    try:
        return find_devices()
    except RuntimeError as error:
        raise Rejection(ProblemCode.UNAVAILABLE, str(error)) from error


def pick_device(devices: list[Device], target: str | None) -> Device:
    """The first device that `target`, an id or a platform, can mean."""
    for device in devices:
        if target in (None, device.target.id, device.target.platform):
            return device
    known = ", ".join(sorted({device.target.id for device in devices}))
    raise Rejection(
        ProblemCode.UNKNOWN_TARGET,
        f"This machine has {known}, not {target}. To tune elsewhere, name a server.",
    )


@contextmanager
def open_lab(device: Device) -> Iterator[Remote]:
    """For work on one module, which only Ctrl-C stops."""
    with closing(Remote(device)) as lab, lab.job(lambda: False):
        yield lab
