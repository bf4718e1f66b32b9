"""A worker: it takes one target's runs from the queue, one at a time."""

import hashlib
import signal
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
import structlog

from fusetune_schemas.constants import CODEGEN_EPOCH
from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.settings import Settings
from fusetune_schemas.target import Target
from fusetune_store import fleet, runs
from fusetune_store.cache import Shelf
from fusetune_store.database import Database
from fusetune_store.queue import Delivery, Queue
from fusetune_worker.contract import Cancelled, Known, Tuned
from fusetune_worker.jobs.outages import Result, persist
from fusetune_worker.jobs.pulse import Pulse, Watched
from fusetune_worker.jobs.stored import Answer, StoredJob, Tunes

log = structlog.get_logger()


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        target: Target,
        tuner: Tunes,
        heartbeat: Path | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex[:16]
        self.stopping = threading.Event()
        self.pulse = Pulse(database, self.id, target.id, settings.lease_seconds, heartbeat)
        self._database = database
        self._queue = Queue(database)
        self._target = target
        self._tuner = tuner
        self._busy = threading.Lock()
        self._outdated = False

    def run(self) -> None:
        """Work until SIGINT or SIGTERM, then hand back the run in hand."""
        for number in (signal.SIGINT, signal.SIGTERM):
            # On a thread, since the code that a signal interrupts may be holding the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=self.stopping.set).start())
        with self._database.write() as connection:
            fleet.register_target(connection, self._target)
        with self.pulse.beating(), self._queue.listen(self._target.id, self.id, self.handle):
            log.info("worker ready", worker=self.id, target=self._target.id, device=self._target.device)
            self.stopping.wait()
            with self._busy:
                log.info("worker stopping", worker=self.id)
        if self._outdated:
            raise Rejection(
                ProblemCode.CONFLICT, "The service has a newer codegen epoch. Upgrade this worker."
            )

    def handle(self, delivery: Delivery) -> None:
        """Try a run, and leave it finished or back in the queue.

        Should that be impossible, the service's sweep finds the delivery spent and sees to the run.
        """
        context = structlog.contextvars.bound_contextvars(worker=self.id, run=delivery.run_id)
        with self._busy, context, suppress(Cancelled):
            try:
                self._attempt(delivery)
            except Cancelled:
                self._write(lambda writer: runs.hand_back(writer, self._queue, delivery))

    def _attempt(self, delivery: Delivery) -> None:
        if self.stopping.is_set():
            raise Cancelled
        claim = self._write(lambda writer: runs.claim(writer, delivery, self.id))
        if claim is None:
            return
        if claim.epoch > CODEGEN_EPOCH:  # This version's kernels are known to be wrong.
            self._outdated = True
            self.stopping.set()
            raise Cancelled
        with structlog.contextvars.bound_contextvars(jobs=claim.job_ids):
            log.info("run started", attempt=claim.attempt)
            self.pulse.watched = watched = Watched(delivery)
            try:
                self._tune(watched, claim.options)
            except Cancelled:
                log.info("run stopped")
                raise
            except Refusal as refusal:
                self._fail(delivery, refusal.code, refusal.message)
            except Exception as error:
                log.exception("tuner failed")
                self._fail(delivery, ErrorCode.INTERNAL, f"fusetune has a fault: {error!r}")
            finally:
                self.pulse.watched = None

    def _tune(self, watched: Watched, options: TuneOptions) -> None:
        def is_stopped() -> bool:
            return self.stopping.is_set() or watched.lost.is_set()

        delivery, shelf = watched.delivery, Shelf(self._target.id, options.ranges)
        job = StoredJob(self._database, shelf, options, watched.report, is_stopped)
        module = persist(self._database.connect, lambda reader: _read(reader, delivery), is_stopped)
        result = self._tuner.tune(module, options, job)
        sha256 = hashlib.sha256(module).hexdigest()
        answer = self._write(lambda writer: _finish(writer, delivery, job, sha256, result))
        log.info("run succeeded", config=answer.config_id, cached=answer.cached)

    def _fail(self, delivery: Delivery, code: ErrorCode, message: str) -> None:
        log.info("run failed", code=code, message=message)
        self._write(lambda writer: runs.fail(writer, delivery, code, message))

    def _write(self, change: Callable[[sa.Connection], Result]) -> Result:
        return persist(self._database.write, change, self.stopping.is_set)


def _read(reader: sa.Connection, delivery: Delivery) -> bytes:
    module = runs.read_module(reader, delivery.run_id)
    if not runs.is_current(reader, delivery):  # Cancelling deletes the module, perhaps part-read.
        raise Cancelled
    return module


def _finish(
    writer: sa.Connection, delivery: Delivery, job: StoredJob, sha256: str, result: Tuned | Known
) -> Answer:
    if not runs.is_current(writer, delivery):
        raise Cancelled
    answer = job.record(writer, sha256, result)
    runs.succeed(writer, delivery, *answer)
    return answer
