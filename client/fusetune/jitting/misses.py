"""What `fusetune.jit` does for a module that this machine has no copy of."""

import json
from dataclasses import dataclass

from fusetune.client import Client
from fusetune.failures import classify
from fusetune.jitting.copies import PENDING, Copies
from fusetune.jitting.lookup import Policy, log, warn_once
from fusetune.local import Local
from fusetune.progress import progress_bar
from fusetune.results import TuneResult, write_whole
from fusetune_compiler import archive
from fusetune_compiler.backends import local_targets
from fusetune_compiler.cuda.gpu import SetupError
from fusetune_schemas.config import Outcome
from fusetune_schemas.errors import Refusal
from fusetune_schemas.options import DEFAULT_BUDGET, TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_worker.contract import Device

_unreachable: set[str] = set()
"""Servers that are not asked again, since each try could cost a timeout."""


@dataclass(frozen=True)
class Miss:
    module: bytes
    name: str
    platform: str
    copies: Copies
    policy: Policy
    server: str | None

    def resolve(self) -> archive.Archive | None:
        try:
            result = self._ask_server(self.server) if self.server else self._ask_this_machine()
        except Exception as error:
            if not (failure := classify(error)):
                raise
            subject = self.name if isinstance(error, Refusal) else "Whatever is not tuned yet"
            warn_once(f"{subject} runs on stock XLA. {failure}")
            return None
        if result is None:
            return None
        if result.config.outcome is Outcome.DEGRADED:
            warn_once(f"{self.name} is degraded, and so is tuned again at each start. {result.config.reason}")
        else:
            try:
                result.save(self.copies.path(self.module))
                self.copies.mark_checked()
            except OSError as error:
                log.warning("%s cannot be kept for the next start: %s", self.name, error)
        return archive.read(result.archive)

    @property
    def _options(self) -> TuneOptions:
        return TuneOptions(budget=self.policy.budget or DEFAULT_BUDGET)

    def _devices(self) -> list[Device]:
        try:
            devices = [Device(target, ordinal) for ordinal, target in enumerate(local_targets())]
        except SetupError as error:
            raise Rejection(ProblemCode.UNKNOWN_TARGET, str(error)) from error
        if devices[0].target.platform != self.platform:
            message = f"This machine tunes for {devices[0].target.platform}, not for {self.platform}."
            raise Rejection(ProblemCode.UNKNOWN_TARGET, message)
        return devices

    def _ask_server(self, server: str) -> TuneResult | None:
        if server in _unreachable:
            return None
        target = self._devices()[0].target.id
        try:
            if self.policy.wait:
                with Client(server) as client, progress_bar(self.name) as on_progress:
                    return client.tune(
                        self.module, self._options, target=target, name=self.name, on_progress=on_progress
                    )
            with Client(server, patience=0) as client:
                job = client.submit(self.module, self._options, target=target, name=self.name)
                return client.fetch(job.config_id) if job.config_id else None
        except Rejection as rejection:
            if rejection.code is ProblemCode.UNAVAILABLE:
                _unreachable.add(server)
            raise

    def _ask_this_machine(self) -> TuneResult | None:
        with Local(find_devices=self._devices) as local:
            if self.policy.wait:
                with progress_bar(self.name) as on_progress:
                    return local.tune(self.module, self._options, on_progress=on_progress)
            try:
                result = local.tune(self.module, self._options, cached_only=True)
            except Rejection as rejection:
                if rejection.code is not ProblemCode.NOT_CACHED:
                    raise
                result = None
        if not (result and (result.config.complete or result.config.budget >= self._options.budget)):
            self._leave_to_keeper()
        return result

    def _leave_to_keeper(self) -> None:
        errand = {"name": self.name, "budget": self._options.budget, "module": self.module.decode()}
        write_whole(self.copies.path(self.module, PENDING), json.dumps(errand).encode())
        self.copies.call_keeper(self.platform, None)
