"""Who may ask what."""

import ipaddress
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fusetune_schemas.api import Caller, Scope
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_service.context import Context

_ANYONE = Caller(name=None, scope=Scope.ADMIN)
_BEARER = HTTPBearer(auto_error=False, description="A token from `fusetune token create`.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_browser(context: Context, request: Request) -> None:
    """Keep out web pages, which can reach loopback: by their Origin, or after DNS rebinding, their Host."""
    if not context.loopback:
        return
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) and name not in context.settings.allowed_hosts:
        raise Rejection(
            ProblemCode.FORBIDDEN,
            f"This service listens on loopback, not as {name!r}. Behind a proxy, set FUSETUNE_ALLOWED_HOSTS.",
        )
    origin = request.headers.get("origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise Rejection(ProblemCode.FORBIDDEN, "Requests from the pages of other sites are not accepted.")


async def _identify(context: Context, credentials: HTTPAuthorizationCredentials | None) -> Caller:
    keyring = (await context.directory()).keyring
    if context.loopback and not keyring.in_use:
        return _ANYONE
    if credentials is None:
        raise Rejection(
            ProblemCode.UNAUTHORIZED, "Send a token as `Authorization: Bearer TOKEN`, or set FUSETUNE_TOKEN."
        )
    secret = credentials.credentials
    caller = keyring.identify(secret) or (await context.directory(fresh=True)).keyring.identify(secret)
    if caller is None:
        raise Rejection(ProblemCode.UNAUTHORIZED, "The token is unknown or revoked.")
    return caller


def require(scope: Scope) -> Any:
    """A dependency that gives the caller, provided that it has `scope`."""

    async def authorize(
        request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Caller:
        context: Context = request.app.state.context
        check_browser(context, request)
        caller = await _identify(context, credentials)
        if not caller.scope.includes(scope):
            raise Rejection(
                ProblemCode.FORBIDDEN, f"This needs the {scope} scope; the token has {caller.scope}."
            )
        return caller

    return Depends(authorize)


READ, SUBMIT, ADMIN = require(Scope.READ), require(Scope.SUBMIT), require(Scope.ADMIN)
