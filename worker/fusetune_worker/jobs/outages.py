"""Waiting for a database that is down, so that no finished work is lost to its restart."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import sqlalchemy as sa
import tenacity

from fusetune_store.database import UNREACHABLE
from fusetune_worker.contract import Cancelled

Result = TypeVar("Result")

log = logging.getLogger(__name__)


def persist(
    connect: Callable[[], AbstractContextManager[sa.Connection]],
    action: Callable[[sa.Connection], Result],
    give_up: Callable[[], bool],
) -> Result:
    """Do `action`, waiting out an outage of the database. Raises `Cancelled` on giving up."""

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(UNREACHABLE),
        wait=tenacity.wait_exponential(0.1, max=2),
        stop=lambda _: give_up(),
        before_sleep=_warn,
    )
    def attempt() -> Result:
        with connect() as connection:
            return action(connection)

    try:
        return attempt()
    except tenacity.RetryError as error:
        raise Cancelled from error


def _warn(state: tenacity.RetryCallState) -> None:
    log.warning("waiting for the database: %s", state.outcome and state.outcome.exception())
