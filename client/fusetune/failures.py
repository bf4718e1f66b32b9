"""Failures that are the user's to fix end in one line and an exit code, not a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from fusetune.terminal import printable


class Exit(IntEnum):
    REFUSED = 1
    """The module or the request is at fault."""
    USAGE = 2
    UNAVAILABLE = 3
    """The server, the database or the machine is at fault, and trying again may help."""
    NOT_CACHED = 4
    """With --locked or --cached-only, a module would need tuning."""
    WRONG = 5
    """A tuned module does not compute what its module does."""


class Failure(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (failure := classify(error)):
            raise
        lines = map(printable, f"error: {failure}".expandtabs().splitlines())
        print(*lines, sep="\n", file=sys.stderr)
        sys.exit(failure.code)


def classify(error: Exception) -> Failure | None:
    """None for a fault of fusetune's own."""
    import pydantic
    import sqlalchemy as sa

    from fusetune_schemas.errors import Refusal
    from fusetune_schemas.problems import ProblemCode, Rejection

    match error:
        case Failure():
            return error
        case Refusal():
            return Failure(Exit.REFUSED, f"{error.message} [{error.code}]")
        case Rejection(code=ProblemCode.INVALID_REQUEST):
            return Failure(Exit.USAGE, error.message)
        case Rejection(code=ProblemCode.NOT_CACHED):
            return Failure(Exit.NOT_CACHED, error.message)
        case Rejection(code=ProblemCode.UNAVAILABLE | ProblemCode.QUEUE_FULL | ProblemCode.INTERNAL):
            return Failure(Exit.UNAVAILABLE, error.message)
        case Rejection():
            return Failure(Exit.REFUSED, error.message)
        case pydantic.ValidationError():
            faults = (f"{_field(error.title, fault['loc'])}: {fault['msg']}" for fault in error.errors())
            return Failure(Exit.USAGE, "; ".join(faults))
        case sa.exc.ArgumentError():
            return Failure(Exit.USAGE, f"FUSETUNE_DATABASE_URL: {error}")
        case sa.exc.DatabaseError():
            return Failure(Exit.UNAVAILABLE, f"The database is unavailable: {error.orig}")
        case OSError():
            return Failure(Exit.UNAVAILABLE, str(error))
    return None


def _field(model: str, location: tuple[int | str, ...]) -> str:
    """As the user wrote it."""
    name = ".".join(map(str, location))
    return f"FUSETUNE_{name.upper()}" if model == "Settings" else name
