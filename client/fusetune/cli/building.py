"""The work of `fusetune tune`: each module in turn, here or on a server."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fusetune.cli.lockfile import LockFile, Pin, sha256
from fusetune.cli.report import print_result
from fusetune.client import Client
from fusetune.failures import Exit, Failure, classify
from fusetune.progress import progress_bar
from fusetune.results import TuneResult
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection

if TYPE_CHECKING:
    from fusetune.local import Local


@dataclass(frozen=True)
class Build:
    options: TuneOptions
    server: str | None
    target: str | None
    priority: int
    cached_only: bool
    lock: LockFile | None
    locked: bool

    def connect(self) -> "Client | Local":
        if self.server:
            return Client(self.server)
        from fusetune.local import Local

        return Local()

    def make(self, tuner: "Client | Local", module: Path, output: Path) -> TuneResult:
        content, ranges = module.read_bytes(), self.options.ranges
        if self.lock and self.locked:
            result = _fetch(tuner, self.lock.find(module, content, ranges, self.target))
        else:
            result = self._tune(tuner, module.name, content)
            if self.lock:
                self.lock.record(module, content, ranges, result)
        result.save(output)
        return result

    def _tune(self, tuner: "Client | Local", name: str, content: bytes) -> TuneResult:
        queued: dict[str, Any] = {"priority": self.priority, "name": name} if self.server else {}
        with progress_bar(name) as on_progress:
            return tuner.tune(
                content,
                self.options,
                target=self.target,
                cached_only=self.cached_only,
                on_progress=on_progress,
                **queued,
            )


def run(build: Build, outputs: Mapping[Path, Path], *, is_single: bool, as_json: bool) -> None:
    """One bad module does not stop the others. A fault of the server or the machine does."""
    if build.lock:
        build.lock.read()  # A damaged one is refused before any tuning.
    reports: list[dict[str, Any]] = []
    failures: dict[Path, Failure] = {}
    with build.connect() as tuner:
        for module, output in outputs.items():
            report: dict[str, Any] = {"module": str(module), "output": None, "config": None, "error": None}
            reports.append(report)
            try:
                result = build.make(tuner, module, output)
            except Exception as error:
                if is_single or not (failure := classify(error)):
                    raise
                failures[module] = failure
                report["error"] = {"exit_code": failure.code, "message": str(failure)}
                if failure.code is Exit.UNAVAILABLE:
                    break
                continue
            report |= {"output": str(output), "config": result.config.model_dump(mode="json")}
            if not as_json:
                print_result(result, output)
    if as_json:
        typer.echo(json.dumps(reports[0]["config"] if is_single else reports, indent=2))
    if failures:
        lines = [f"{len(failures)} of {len(outputs)} modules failed."]
        lines += (f"{module}: {failure}" for module, failure in failures.items())
        if skipped := len(outputs) - len(reports):
            lines.append(f"Not tried: {skipped}.")
        raise Failure(
            Exit.UNAVAILABLE if skipped else min(f.code for f in failures.values()), "\n".join(lines)
        )


def _fetch(tuner: "Client | Local", pin: Pin) -> TuneResult:
    try:
        result = tuner.fetch(pin.config_id)
    except Rejection as rejection:
        if rejection.code not in (ProblemCode.NOT_FOUND, ProblemCode.REVOKED):
            raise
        raise Failure(Exit.NOT_CACHED, f"The locked config is gone. {rejection.message}") from rejection
    if (found := sha256(result.archive)) != pin.sha256:
        message = f"Config {pin.config_id} has SHA-256 {found}, but the lock file records {pin.sha256}."
        raise Failure(Exit.REFUSED, message)
    return result
