"""Access tokens. Only their hashes are stored; they are too random to need a slow one."""

import secrets
from datetime import datetime

import sqlalchemy as sa

from fusetune_schemas.api import Caller, Scope
from fusetune_schemas.base import Schema, digest
from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store.database import Now, upsert
from fusetune_store.tables import tokens


class Token(Schema):
    name: str
    scope: Scope
    sha256: str
    created_at: datetime
    revoked_at: datetime | None


def create(connection: sa.Connection, name: str, scope: Scope) -> str:
    """The new token, which cannot be read back."""
    if connection.scalar(sa.select(tokens.c.sha256).filter_by(name=name, revoked_at=None)):
        raise Rejection(
            ProblemCode.CONFLICT, f"A token named {name!r} exists. Revoke it, or pick another name."
        )
    secret = f"ft_{secrets.token_urlsafe(32)}"
    row = {"name": name, "sha256": digest(secret), "scope": scope, "created_at": Now(), "revoked_at": None}
    upsert(connection, tokens, row)
    return secret


def revoke(connection: sa.Connection, name: str) -> None:
    """The row stays, so that revoking the last token locks the service rather than opening it."""
    if not connection.execute(tokens.update().filter_by(name=name).values(revoked_at=Now())).rowcount:
        raise Rejection(ProblemCode.NOT_FOUND, f"There is no token named {name!r}.")


def list_tokens(connection: sa.Connection) -> list[Token]:
    rows = connection.execute(tokens.select().order_by(tokens.c.name))
    return [Token.model_validate(row) for row in rows.mappings()]


class Keyring:
    """The tokens as they stood at one moment."""

    def __init__(self, connection: sa.Connection) -> None:
        known = list_tokens(connection)
        self.in_use = bool(known)
        self.callers = {
            token.sha256: Caller(name=token.name, scope=token.scope)
            for token in known
            if not token.revoked_at
        }

    def identify(self, secret: str) -> Caller | None:
        return self.callers.get(digest(secret))
