"""fusetune token"""

from typing import Annotated, Literal

import typer

from fusetune.cli.common import transaction
from fusetune.terminal import print_table

app = typer.Typer(name="token", help="Manage access tokens, in the database itself.", no_args_is_help=True)


@app.command()
def create(
    name: str,
    scope: Annotated[
        Literal["read", "submit", "admin"], typer.Option(help="Each includes those before it.")
    ] = "submit",
) -> None:
    """Print a new token, once. From the first one on, every request needs a token."""
    from fusetune_schemas.api import Scope
    from fusetune_store import tokens

    with transaction() as connection:
        secret = tokens.create(connection, name, Scope(scope))
    print(secret)


@app.command("list")
def list_() -> None:
    """Show the tokens' names and scopes."""
    from fusetune_store import tokens

    with transaction() as connection:
        known = tokens.list_tokens(connection)
    print_table(
        ["name", "scope", "created", "revoked"],
        (
            [
                token.name,
                token.scope,
                token.created_at.date(),
                token.revoked_at.date() if token.revoked_at else "",
            ]
            for token in known
        ),
    )


@app.command()
def revoke(name: str) -> None:
    """Make a token stop working."""
    from fusetune_store import tokens

    with transaction() as connection:
        tokens.revoke(connection, name)
