"""fusetune cache"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fusetune.cli.common import database, transaction
from fusetune.failures import Exit, Failure
from fusetune.terminal import print_table

app = typer.Typer(name="cache", help="Manage stored configs, in the database itself.", no_args_is_help=True)

Target = Annotated[str | None, Option(metavar="ID", help="Only this target's configs.")]


def _size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    return TypeAdapter(ByteSize).validate_python(text)


@app.command("list")
def list_(
    search: Annotated[str, Argument(help="A part of a name, or a whole id or fingerprint.")] = "",
    target: Target = None,
    limit: int = 50,
) -> None:
    """Show the newest configs."""
    from fusetune_schemas.queries import ConfigQuery
    from fusetune_store import catalog

    with database() as opened, opened.connect() as connection:
        page = catalog.list_entries(connection, ConfigQuery(search=search, target=target, limit=limit))
    print_table(
        ["id", "name", "target", "outcome", "speed-up", "hits", "pinned"],
        (
            [
                each.id,
                each.name,
                each.target_id,
                each.outcome,
                f"{each.speedup:.2f}",
                each.hits,
                "yes" * each.pinned,
            ]
            for each in page.items
        ),
    )


@app.command()
def pin(config_id: str, off: Annotated[bool, Option("--off", help="Unpin it.")] = False) -> None:
    """Exempt a config from retention."""
    from fusetune_store import catalog

    with transaction() as connection:
        catalog.pin(connection, config_id, not off)


@app.command()
def revoke(config_id: str) -> None:
    """Never serve a config again, and tune its fusions afresh."""
    from fusetune.jitting import copies
    from fusetune_store import catalog

    with transaction() as connection:
        catalog.revoke(connection, config_id)
    copies.forget(config_id)


@app.command()
def prune(
    days: Annotated[float | None, Option(min=0, help="Drop configs unused for this long.")] = None,
    size: Annotated[
        int | None,
        Option(parser=_size, metavar="BYTES", help="Drop the least recently used beyond this, such as 5GB."),
    ] = None,
) -> None:
    """Drop old configs, except pinned ones. The limits default to the retention settings."""
    from fusetune_schemas.settings import Settings
    from fusetune_store import retention

    settings = Settings()
    with database() as opened:
        dropped = retention.prune_cache(
            opened,
            settings.keep_configs_days if days is None else days,
            settings.max_cache_bytes if size is None else size,
        )
    print(f"Configs dropped: {dropped}")


@app.command()
def export(
    file: Path,
    config_ids: Annotated[list[str] | None, Argument(help="By default, all, and the revocations.")] = None,
    target: Target = None,
) -> None:
    """Write configs to one file, for a site with no network."""
    from fusetune_store import bundles

    if config_ids and target:
        raise Failure(Exit.USAGE, "Name configs or a target, not both.")
    with database() as opened:
        print(f"Configs exported: {bundles.export(opened, file, config_ids or (), target)}")


@app.command("import")
def import_(file: Annotated[Path, Argument(exists=True, dir_okay=False)]) -> None:
    """Add the configs in an exported file. They hold native code, so it must be from a source you trust."""
    from fusetune_store import bundles

    with database() as opened:
        print(f"Configs imported: {bundles.import_(opened, file)}")
