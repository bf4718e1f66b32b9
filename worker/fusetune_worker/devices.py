"""Finds this machine's devices, and lends each to one job at a time."""

import contextlib
import fcntl
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from fusetune_schemas.target import Target
from fusetune_worker.contract import Cancelled, Device
from fusetune_worker.sandbox.process import POLL_SECONDS, Failure, Limits, Sandbox
from fusetune_worker.sandbox.server import serve

_PROBE_SECONDS = 120.0
# Not TMPDIR, which differs between users of one machine.
_LOCKS = Path("/tmp")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class _Probe:
    def targets(self) -> list[Target]:
        from fusetune_compiler.backends import local_targets  # This imports JAX, so only the sandbox may.

        return local_targets()


def find_devices() -> list[Device]:
    with Sandbox(__name__) as sandbox:
        try:
            targets = sandbox.call(_Probe.targets, (), Limits(_PROBE_SECONDS, memory_limit()))
        except Failure as failure:
            raise RuntimeError(f"No device can be used: the search for devices {failure}") from None
    return [Device(target, ordinal) for ordinal, target in enumerate(targets)]


def memory_limit() -> int:
    """The host memory that a sandbox may take: three quarters of the machine's, or of its container's."""
    total: int = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()) != "max":
        total = min(total, int(limit))
    return total * 3 // 4


@contextlib.contextmanager
def exclusive(device: Device, should_stop: Callable[[], bool]) -> Iterator[None]:
    """Wait until no other process of this host tunes on `device`, and keep them off it."""
    path = _LOCKS / f"fusetune-{device.target.platform}-{device.ordinal}.lock"
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    # Only for reading: in a sticky folder, Linux lets nobody open another user's file with O_CREAT.
    with path.open() as lock:
        while not should_stop():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(POLL_SECONDS)
            else:
                yield
                return
    raise Cancelled


if __name__ == "__main__":
    serve(_Probe())
