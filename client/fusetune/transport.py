"""HTTP requests that are retried while the failure may pass."""

import re
from time import sleep
from typing import Any, TypeVar

import httpx
import pydantic
import tenacity

from fusetune_schemas.problems import Problem, ProblemCode, Rejection

Body = TypeVar("Body")

_PASSING = (429, 502, 503, 504)
_TIMEOUT = 60.0
_FIRST_CONTACT_SECONDS = 2.0
_backoff = tenacity.wait_random_exponential(0.1, max=3)


class Transport:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise Rejection(
                ProblemCode.INVALID_REQUEST, f"The server's address is not a URL: {error}"
            ) from None
        if token and not re.fullmatch(r"\s*[!-~]+\s*", token):  # httpx would quote the token in its error.
            raise Rejection(ProblemCode.INVALID_REQUEST, "The token has characters that no token has.")
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else None
        self._http = httpx.Client(base_url=address, headers=headers)
        self._patience = patience
        self._reached = False

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, *, wait: float = 0, **options: Any) -> httpx.Response:
        """A successful answer. The server may take `wait` seconds longer than usual."""
        retrying = tenacity.Retrying(
            sleep=sleep,
            retry=tenacity.retry_if_exception(_may_pass),
            wait=_pause,
            stop=self._has_run_out,
            reraise=True,
        )
        try:
            return retrying(
                self._send, method, path, timeout=httpx.Timeout(_TIMEOUT + wait, connect=5), **options
            )
        except httpx.HTTPStatusError as error:
            problem = parse(Problem, error.response)
            raise Rejection(problem.code, problem.detail) from None
        except httpx.RequestError as error:
            address = self._http.base_url.copy_with(userinfo=b"")
            raise Rejection(ProblemCode.UNAVAILABLE, f"No answer from {address}: {error}") from error

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = self._http.request(method, path, **options)
        self._reached = True
        return response.raise_for_status()

    def _has_run_out(self, state: tenacity.RetryCallState) -> bool:
        # A server that has never answered is more likely misnamed than restarting.
        patience = self._patience if self._reached else min(self._patience, _FIRST_CONTACT_SECONDS)
        return (state.seconds_since_start or 0) + state.upcoming_sleep >= patience


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in _PASSING
    return isinstance(error, httpx.TransportError)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.response.headers.get("retry-after", "") if isinstance(error, httpx.HTTPStatusError) else ""
    return _backoff(state) + (int(asked) if asked.isdecimal() else 0)


def parse(body: type[Body], response: httpx.Response) -> Body:
    try:
        return pydantic.TypeAdapter(body).validate_json(response.content)
    except pydantic.ValidationError:
        raise Rejection(
            ProblemCode.UNAVAILABLE,
            f"{response.url.host} answered {response.status_code} {response.reason_phrase}, "
            "but not as a fusetune service of this version does. Check the address, and any proxy.",
        ) from None
