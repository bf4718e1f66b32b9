"""fusetune serve"""

import signal
import sys
from typing import Annotated

from typer import Option

from fusetune.cli.common import database


def serve(
    host: Annotated[str, Option(help="Any address but loopback needs a token first.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int | None, Option(min=0, metavar="N", help="Local workers; by default, one for each device.")
    ] = None,
) -> None:
    """Run the API, with workers for this machine's devices."""
    from fusetune.cli.crew import crew
    from fusetune.cli.logs import configure_logs
    from fusetune_schemas.settings import Settings
    from fusetune_service import server

    configure_logs()
    # uvicorn raises the signal again once it has shut down, and the workers have yet to stop then.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (
        database(queues=True) as opened,
        server.listen(opened, host, port) as listener,
        crew(opened, workers),
    ):
        server.serve(Settings(), opened, listener)
