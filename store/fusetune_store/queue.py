"""The DBOS queues, one for each target, that carry runs to workers.

A queue carries deliveries, each a short DBOS workflow that says "try this run". The `runs` table alone says
what state a run is in and which of its deliveries counts, so a stale or repeated one does nothing.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

from fusetune_schemas.queries import MAX_PRIORITY
from fusetune_store.database import Database

_APPLICATION = "fusetune"
_WORKFLOW = "deliver"
# DBOS otherwise hashes the code, which would strand queued work at every upgrade.
_VERSION = "1"
_POLL_SECONDS = 0.1


class Delivery(NamedTuple):
    run_id: str
    number: int

    @property
    def workflow_id(self) -> str:
        return f"{self.run_id}:{self.number}"


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def send(
        self, connection: sa.Connection, delivery: Delivery, target_id: str, priority: int, resumed: bool
    ) -> None:
        """Enqueue as part of the caller's transaction. Within a priority, resumed work goes first."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": _WORKFLOW,
                "workflow_id": delivery.workflow_id,
                "queue_name": target_id,
                "app_version": _VERSION,
                "priority": 2 * (MAX_PRIORITY - priority) + (1 if resumed else 2),
            },
            *delivery,
        )

    def spent(self, live_workers: Callable[[], Collection[str]]) -> list[Delivery]:
        """The deliveries that will do nothing more: they have ended, or their worker has."""
        taken = self._client.list_workflows(
            status=["PENDING", "SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"],
            name=_WORKFLOW,
            load_output=False,
        )
        # Asked second, so that a worker that has just joined is not taken for dead.
        alive = live_workers()
        return [
            Delivery(*workflow.input["args"])
            for workflow in taken
            if workflow.input and not (workflow.status == "PENDING" and workflow.executor_id in alive)
        ]

    def forget(self, deliveries: Collection[Delivery]) -> None:
        self._client.delete_workflows([delivery.workflow_id for delivery in deliveries])

    @contextmanager
    def listen(self, target_id: str, worker_id: str, handle: Callable[[Delivery], None]) -> Iterator[None]:
        """Call `handle` on another thread, one delivery at a time. A process can listen only once."""
        self._client.register_queue(target_id, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)
        DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,
                "executor_id": worker_id,
                "system_database_engine": self._database.engine,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )

        @DBOS.step()
        def attempt(run_id: str, number: int) -> None:
            handle(Delivery(run_id, number))

        @DBOS.workflow(name=_WORKFLOW)
        def deliver(run_id: str, number: int) -> None:
            attempt(run_id, number)

        DBOS.listen_queues([target_id])
        DBOS.launch()
        try:
            yield
        finally:
            DBOS.destroy(destroy_registry=True)


def migrate_queues(database: Database) -> None:
    DBOS.migrate(database.url.render_as_string(hide_password=False))
