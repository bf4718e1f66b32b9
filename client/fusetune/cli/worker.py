"""fusetune worker"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusetune.cli.common import database
from fusetune.failures import Exit, Failure

if TYPE_CHECKING:
    from fusetune_worker.contract import Device


def worker(
    device: Annotated[int, Option(min=0, metavar="N", help="Which of this machine's GPUs to tune on.")] = 0,
    heartbeat_file: Annotated[
        Path | None, Option(metavar="FILE", help="Touch this at every heartbeat, for a health check.")
    ] = None,
) -> None:
    """Tune queued modules on this machine's device."""
    from fusetune.cli.logs import configure_logs
    from fusetune.machine import probe_devices

    configure_logs()
    devices = probe_devices()
    if device >= len(devices):
        raise Failure(Exit.USAGE, f"There is no device {device}: this machine has {len(devices)}.")
    work(devices[device], heartbeat_file)


def work(device: "Device", heartbeat_file: Path | None = None) -> None:
    from fusetune_schemas.settings import Settings
    from fusetune_worker.jobs.worker import Worker
    from fusetune_worker.tuner import Tuner

    with database(queues=True) as opened, Tuner(device) as tuner:
        Worker(Settings(), opened, device.target, tuner, heartbeat_file).run()
