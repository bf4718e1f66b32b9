"""One page of a listing."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from fusetune_schemas.api import Item, Page
from fusetune_schemas.queries import PageQuery


def fetch_page(
    connection: sa.Connection,
    matching: sa.Select[str],
    sort: sa.Column[Any],
    query: PageQuery,
    load: Callable[[list[str]], list[Item]],
) -> Page[Item]:
    """Page through the ids that `matching` selects, and `load` only those that are shown."""
    keys = [sort, matching.selected_columns[0]]
    ordered = matching.order_by(*(key.desc() if query.order == "desc" else key for key in keys))
    ids = list(connection.scalars(ordered.limit(query.limit).offset(query.offset)))
    end = query.offset + len(ids)
    is_last = len(ids) < query.limit and (ids or query.offset == 0)
    counting = matching.with_only_columns(sa.func.count(), maintain_column_froms=True)
    total = end if is_last else connection.execute(counting).scalar_one()
    items = sorted(load(ids), key=lambda item: ids.index(item.id))  # type: ignore[attr-defined]
    return Page(items=tuple(items), total=total, next_offset=end if end < total else None)
