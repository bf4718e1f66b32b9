"""Alembic's entry point. The caller supplies the connection and its transaction."""

from typing import Literal

from alembic import context

from fusetune_store.tables import Text, metadata


def _render(kind: str, item: object, _: object) -> str | Literal[False]:
    """A revision must not depend on types that may later change."""
    return "sa.Text()" if kind == "type" and isinstance(item, Text) else False


context.configure(context.config.attributes["connection"], target_metadata=metadata, render_item=_render)
context.run_migrations()
