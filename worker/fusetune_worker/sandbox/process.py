"""The worker's side of a sandbox: starts it, calls it, watches it and kills it."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import psutil

from fusetune_schemas.errors import Refusal
from fusetune_worker.contract import Cancelled
from fusetune_worker.sandbox.wire import Answer, Request, codec

R = TypeVar("R")

POLL_SECONDS = 0.1

_INHERITED = (
    *("PATH", "LANG", "LC_ALL", "TMPDIR", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH"),
    *("XLA_FLAGS", "JAX_PLATFORMS", "CUDA_HOME", "CUDA_ROOT", "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"),
)
_LOG_TAIL_BYTES = 8192

logger = logging.getLogger(__name__)


class Failure(Exception):
    """A call gave no result. The message says why, in words that follow the name of what was tried."""


class Raised(Failure):
    """The method raised an exception. The sandbox lives on; after any other failure it is closed."""


class Crashed(Failure): ...


class Hung(Failure): ...


class Bloated(Failure): ...


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int
    should_stop: Callable[[], bool] = lambda: False


class Sandbox:
    """A fresh interpreter that runs `module`, which must call `server.serve`. Starting does not block."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        requests, answers, lifeline = os.pipe(), os.pipe(), os.pipe()
        theirs = (requests[0], answers[1], lifeline[0])
        self._requests = os.fdopen(requests[1], "wb")
        self._answers = os.fdopen(answers[0], "rb")
        self._lifeline = os.fdopen(lifeline[1], "wb")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._courier = ThreadPoolExecutor(1, "sandbox")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, theirs)],
            env={**inherited, **(environment or {})},
            pass_fds=theirs,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the worker; here it would look like a crash.
        )
        for descriptor in theirs:
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def memory_bytes(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.NoSuchProcess:
            return 0

    def call(self, method: Callable[..., R], arguments: tuple[Any, ...], limits: Limits) -> R:
        """Run the served object's method of this name. Raises `Failure`, `Refusal` or `Cancelled`."""
        types = codec(method)
        request = Request(
            method=method.__name__, arguments=types.arguments.dump_python(arguments, mode="json")
        )
        try:
            answer = Answer.model_validate_json(self._watch(request.model_dump_json().encode(), limits))
        except BaseException:
            self.close()
            raise
        if answer.error is None:
            result: R = types.result.validate_python(answer.value)[0]
            return result
        if answer.code:
            raise Refusal(answer.code, answer.error)
        logger.warning("%s raised in the sandbox:\n%s", method.__name__, self._log_tail())
        raise Raised(f"raised {answer.error}")

    def close(self) -> None:
        if self.alive:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._courier.shutdown()
        for file in (self._requests, self._answers, self._lifeline, self._log):
            with contextlib.suppress(BrokenPipeError):
                file.close()

    def _watch(self, request: bytes, limits: Limits) -> bytes:
        deadline = time.monotonic() + limits.seconds
        exchange = self._courier.submit(self._exchange, request)
        while not limits.should_stop():
            if wait([exchange], POLL_SECONDS).done:
                if (line := exchange.result()).endswith(b"\n"):
                    return line
                raise Crashed(self._cause_of_death())
            if time.monotonic() > deadline:
                raise Hung(f"did not finish within {limits.seconds:.0f} s")
            if self.memory_bytes > limits.memory_bytes:
                raise Bloated(f"needed more than the {limits.memory_bytes / 2**30:.1f} GiB of memory allowed")
        raise Cancelled

    def _exchange(self, request: bytes) -> bytes:
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(request + b"\n")
            self._requests.flush()
        return self._answers.readline()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        # XLA's fatal checks print their message, then a stack of addresses.
        said = self._log_tail().partition("*** Check failure")[0].strip().rpartition("\n")[2]
        return f"crashed ({how}): {said}" if said else f"crashed ({how})"

    def _log_tail(self) -> str:
        """The end of what the sandbox has printed since this was last asked."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        text = self._log.read().decode(errors="replace")
        self._log.truncate(self._log.seek(0))
        return text
