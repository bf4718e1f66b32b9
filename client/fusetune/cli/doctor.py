"""fusetune doctor"""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from fusetune.failures import Exit, classify
from fusetune.terminal import printable


def doctor(
    server: Annotated[
        str | None, Option(metavar="URL", envvar="FUSETUNE_SERVER", help="Check this server too.")
    ] = None,
) -> None:
    """Check this install, and say what is wrong with it."""
    from fusetune.checkup import Checkup

    checkup = Checkup(server)
    checks = [checkup.packages, checkup.cache, checkup.devices, checkup.kernels]
    passed = [_run(check) for check in [*checks, *([checkup.server] if server else [])]]
    if not all(passed):
        raise typer.Exit(Exit.UNAVAILABLE)


def _run(check: Callable[[], str]) -> bool:
    try:
        passed, finding = True, check()
    except Exception as error:  # A broken install can fail in any way, a missing library included.
        passed, finding = False, _cause(error)
    print(printable(f"{'ok' if passed else 'FAILED':<8}{check.__name__:<10}{' '.join(finding.split())}"))
    return passed


def _cause(error: Exception) -> str:
    if isinstance(error, ImportError | RuntimeError):
        return str(error)
    return str(classify(error) or repr(error))
