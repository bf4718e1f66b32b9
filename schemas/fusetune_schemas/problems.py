"""Why a request is turned down. A module's own faults are in `errors`."""

from enum import StrEnum
from http import HTTPStatus

from fusetune_schemas.base import Schema


class ProblemCode(StrEnum):
    """Each member comes with the HTTP status that carries it."""

    status: HTTPStatus

    def __new__(cls, value: str, status: int = 0) -> "ProblemCode":
        member = str.__new__(cls, value)
        member._value_, member.status = value, HTTPStatus(status)
        return member

    INVALID_BODY = "invalid_body", 400
    UNAUTHORIZED = "unauthorized", 401
    FORBIDDEN = "forbidden", 403
    NOT_FOUND = "not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    CONFLICT = "conflict", 409
    AMBIGUOUS_TARGET = "ambiguous_target", 409
    UNKNOWN_TARGET = "unknown_target", 404
    NOT_CACHED = "not_cached", 404
    REVOKED = "revoked", 410
    TOO_LARGE = "too_large", 413
    UNSUPPORTED_MEDIA = "unsupported_media", 415
    INVALID_REQUEST = "invalid_request", 422
    QUEUE_FULL = "queue_full", 429
    INTERNAL = "internal", 500
    UNAVAILABLE = "unavailable", 503


class Problem(Schema):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: ProblemCode


class Rejection(Exception):
    """A request was turned down. The message names the cause and, where there is one, the fix."""

    def __init__(self, code: ProblemCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @property
    def problem(self) -> Problem:
        status = self.code.status
        return Problem(title=status.phrase, status=status, detail=self.message, code=self.code)
