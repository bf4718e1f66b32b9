"""What passes between a worker and its sandbox: one line of JSON for each call, and one for each answer."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from fusetune_schemas.base import Schema
from fusetune_schemas.errors import ErrorCode

_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Request(Schema):
    method: str
    arguments: Any


class Answer(Schema):
    value: Any = None
    error: str | None = None
    code: ErrorCode | None = None
    """Set where the error is a `Refusal`."""


class Codec(NamedTuple):
    arguments: TypeAdapter[tuple[Any, ...]]
    result: TypeAdapter[tuple[Any]]


@cache
def codec(method: Callable[..., Any]) -> Codec:
    """A method's annotations say how its arguments and its result are written as JSON."""
    hints = get_type_hints(method)
    result = hints.pop("return")

    def adapter(*types: Any) -> TypeAdapter[Any]:
        return TypeAdapter(cast(Any, tuple)[types], config=_BYTES_AS_TEXT)

    return Codec(adapter(*hints.values()), adapter(result))
