"""Finds this machine's devices, and lends each to one job at a time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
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
    lock = filelock.FileLock(_LOCKS / f"fusetune-{device.target.platform}-{device.ordinal}.lock", mode=0o666)
    while not lock.is_locked:
        if should_stop():
            raise Cancelled
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


if __name__ == "__main__":
    serve(_Probe())
