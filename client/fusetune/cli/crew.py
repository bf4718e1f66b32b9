"""The workers that `fusetune serve` keeps running beside it."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from multiprocessing.process import BaseProcess

import structlog

from fusetune.cli.logs import configure_logs
from fusetune.cli.worker import work
from fusetune.failures import explained
from fusetune.machine import probe_devices
from fusetune_store import fleet
from fusetune_store.database import Database
from fusetune_worker.contract import Device

_CHECK_SECONDS = 2
_START_SECONDS = _STOP_SECONDS = 15

log = structlog.get_logger()


@contextmanager
def crew(database: Database, size: int | None) -> Iterator[None]:
    """Run `size` workers, or one for each device, and replace any that exit."""
    devices = [] if size == 0 else probe_devices()
    devices = list(islice(cycle(devices), size or len(devices)))
    processes = [_start(device) for device in devices]
    stop = threading.Event()

    def supervise() -> None:
        while not stop.wait(_CHECK_SECONDS):
            for index, process in enumerate(processes):
                if not process.is_alive():
                    log.warning("worker exited; starting another", status=process.exitcode)
                    processes[index] = _start(devices[index])

    supervisor = threading.Thread(target=supervise, name="supervisor", daemon=True)
    supervisor.start()
    try:
        _await_heartbeats(database, processes)
        yield
    finally:
        stop.set()
        supervisor.join()
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(_STOP_SECONDS)
            process.kill()


def _await_heartbeats(database: Database, processes: Sequence[BaseProcess]) -> None:
    """So that the very first request finds its target, and a worker that serves it."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with database.connect() as connection:
            beating = {worker.pid for worker in fleet.list_workers(connection) if worker.alive}
        if all(process.pid in beating or not process.is_alive() for process in processes):
            return
        time.sleep(0.05)


def _start(device: Device) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_work, args=[device])
    process.start()
    return process


def _work(device: Device) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until the worker is ready to take Ctrl-C quietly.
    configure_logs()
    threading.Thread(target=_follow_parent, daemon=True).start()
    with explained():
        work(device)


def _follow_parent() -> None:
    """Stop when the server is gone, however it went."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
