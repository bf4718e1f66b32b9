"""Tuning on this machine, with no server, against the same cache that a server here would use."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Self

from fusetune.machine import pick_device, probe_devices
from fusetune.progress import OnProgress, ignore_progress
from fusetune.results import TuneResult
from fusetune_migrations import open_database
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.settings import Settings
from fusetune_store import cache, catalog, uploads
from fusetune_store.cache import Shelf
from fusetune_worker.contract import Device
from fusetune_worker.jobs.stored import StoredJob, Tunes
from fusetune_worker.tuner import Tuner


class Local:
    """Has `Client.tune`'s interface. A sandbox starts at the first miss, and stays warm until `close`."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        find_devices: Callable[[], list[Device]] = probe_devices,
        open_tuner: Callable[[Device], AbstractContextManager[Tunes]] = Tuner,
    ) -> None:
        self.settings = settings or Settings()
        self.database = open_database(self.settings.url)
        self._find_devices = find_devices
        self._open_tuner = open_tuner
        self._tuners: dict[Device, Tunes] = {}
        self._resources = ExitStack()
        self._resources.callback(self.database.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def devices(self) -> list[Device]:
        return self._find_devices()

    def tune(
        self,
        module: bytes,
        options: TuneOptions | None = None,
        *,
        target: str | None = None,
        cached_only: bool = False,
        on_progress: OnProgress = ignore_progress,
    ) -> TuneResult:
        """A bad module raises `Refusal`."""
        options = options or TuneOptions()
        upload = uploads.inspect(io.BytesIO(module), self.settings.max_module_bytes)
        device = pick_device(self.devices, target)
        shelf = Shelf(device.target.id, options.ranges)
        with self.database.write() as connection:
            config_id = cache.find_by_bytes(
                connection, shelf, options, upload.sha256, cached_only=cached_only
            )
            if config_id:
                cache.record_hits(connection, {config_id: 1})
        if config_id:
            return self._result(config_id, cached=True)
        if cached_only:
            raise cache.not_cached(shelf)
        if device not in self._tuners:
            self._tuners[device] = self._resources.enter_context(self._open_tuner(device))
        job = StoredJob(self.database, shelf, options, on_progress, is_stopped=lambda: False)
        result = self._tuners[device].tune(upload.open().read(), options, job)
        with self.database.write() as connection:
            answer = job.record(connection, upload.sha256, result)
        return self._result(*answer)

    def fetch(self, config_id: str) -> TuneResult:
        with self.database.write() as connection:
            cache.record_hits(connection, {config_id: 0})  # No hit, but a use, which holds off retention.
        return self._result(config_id, cached=True)

    def _result(self, config_id: str, cached: bool) -> TuneResult:
        with self.database.connect() as connection:
            entry = catalog.get_usable_entry(connection, config_id)
            return TuneResult(
                catalog.get_config(connection, entry), catalog.get_archive(connection, entry), cached
            )
