"""How far tuning has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fusetune.terminal import printable

_LOG_STEP = 0.1

OnProgress = Callable[[float, str], None]
"""Called with the share done, from 0 to 1, and what is going on."""


def ignore_progress(progress: float, stage: str) -> None:
    pass


@contextmanager
def progress_bar(title: str) -> Iterator[OnProgress]:
    """A bar on a terminal; in a build's log, a few lines."""
    title = printable(title)
    if not sys.stderr.isatty():
        yield _Lines(title)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, stage = (
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[stage]}", markup=False),
    )
    columns = (name, BarColumn(24), TimeElapsedColumn(), stage)
    # Drawn seldom, since the cores are being timed.
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=1, stage="starting")
        yield lambda done, stage: bar.update(task, completed=done, stage=printable(stage))


class _Lines:
    def __init__(self, title: str) -> None:
        self._title = title
        self._done, self._stage = 0.0, ""

    def __call__(self, done: float, stage: str) -> None:
        # Until the work begins, each change may be a warning.
        if stage != self._stage and (done == 0 or done - self._done >= _LOG_STEP):
            self._done, self._stage = done, stage
            print(f"{self._title}: {done:4.0%} {printable(stage)}", file=sys.stderr)
