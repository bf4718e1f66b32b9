"""The command line: a file for each command or group, and a line for it here.

A command imports what it needs inside its function, so that `--help` and the light commands stay quick.
"""

from typing import Annotated

import typer

from fusetune.cli import bench, cache, doctor, explain, export, migrate, serve, token, tune, worker
from fusetune.failures import explained

app = typer.Typer(
    name="fusetune",
    help="Make XLA modules faster: fuse, tune, verify and cache their kernels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(tune.tune)
app.command()(explain.explain)
app.command()(bench.bench)
app.command()(doctor.doctor)
app.command()(export.export)
app.command()(serve.serve)
app.command()(worker.worker)
app.command()(migrate.migrate)
app.add_typer(token.app)
app.add_typer(cache.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"fusetune {version('fusetune')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    with explained():
        app()
