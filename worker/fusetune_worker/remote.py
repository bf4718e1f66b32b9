"""The lab as the tuner sees it: calls with time limits, and a fresh sandbox after each mishap."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.target import Platform
from fusetune_worker.contract import Device
from fusetune_worker.devices import memory_limit
from fusetune_worker.protocol import Lab
from fusetune_worker.sandbox.process import Bloated, Failure, Hung, Limits, Sandbox

P = ParamSpec("P")
R = TypeVar("R")

LAB = "fusetune_worker.lab"
_START_SECONDS = 120.0
_IDLE_MEMORY_BYTES = 2**30
_GPU_PATIENCE = 4
"""Time limits are this much longer on a GPU, where XLA tunes each dot as it compiles."""


class Remote:
    def __init__(self, device: Device, lab_module: str = LAB) -> None:
        self.memory_bytes = memory_limit()
        self._device = device
        self._lab_module = lab_module
        self._should_stop: Callable[[], bool] = lambda: False
        # The calls that set a sandbox up for this job, and how many of them the present one has had.
        self._setup: list[tuple[Callable[..., Any], tuple[Any, ...], float]] = []
        self._done = 0
        self._sandbox = self._spawn()

    @contextlib.contextmanager
    def job(self, should_stop: Callable[[], bool]) -> Iterator[None]:
        self._should_stop = should_stop
        self._setup, self._done = [(Lab.attach, (self._device.target,), _START_SECONDS)], 0
        try:
            with refusing(ErrorCode.INTERNAL, "The sandbox"):
                self._catch_up()
            yield
        finally:
            self._setup = []
            if not self._sandbox.alive or self._sandbox.memory_bytes > _IDLE_MEMORY_BYTES:
                self.restart()

    def within(self, seconds: float, method: Callable[Concatenate[Lab, P], R]) -> Callable[P, R]:
        """`method` of the lab, called with positional arguments. It raises as `Sandbox.call` does."""

        def call(*arguments: P.args, **_: P.kwargs) -> R:
            self._catch_up()
            return self._call(method, arguments, seconds)

        return call

    def setting_up(self, seconds: float, method: Callable[Concatenate[Lab, P], R]) -> Callable[P, R]:
        """As `within`, for a call that every later sandbox of this job needs too."""

        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            result = self.within(seconds, method)(*arguments, **keywords)
            self._setup.append((method, arguments, seconds))
            self._done += 1
            return result

        return call

    def restart(self) -> None:
        self._sandbox.close()
        self._sandbox, self._done = self._spawn(), 0

    def close(self) -> None:
        self._sandbox.close()

    def _catch_up(self) -> None:
        if not self._sandbox.alive:
            self.restart()
        for step in self._setup[self._done :]:
            self._call(*step)
            self._done += 1

    def _call(self, method: Callable[..., R], arguments: tuple[Any, ...], seconds: float) -> R:
        seconds *= _GPU_PATIENCE if self._device.target.platform is Platform.CUDA else 1
        return self._sandbox.call(method, arguments, Limits(seconds, self.memory_bytes, self._should_stop))

    def _spawn(self) -> Sandbox:
        environment = {"JAX_PLATFORMS": self._device.target.platform.value}
        if self._device.target.platform is Platform.CUDA:
            ordinal, visible = self._device.ordinal, os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[ordinal] if visible else str(ordinal)
            environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # It may sit idle.
        return Sandbox(self._lab_module, environment)


@contextlib.contextmanager
def refusing(code: ErrorCode, subject: str) -> Iterator[None]:
    """Turn a failure into the end of the job. `code` is for failures other than passing a limit."""
    try:
        yield
    except Failure as failure:
        code = {Hung: ErrorCode.TIMEOUT, Bloated: ErrorCode.TOO_LARGE}.get(type(failure), code)
        raise Refusal(code, f"{subject} {failure}") from None
