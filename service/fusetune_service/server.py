"""Serves the application over HTTP."""

import gc
import socket

import structlog
import uvicorn

from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_schemas.settings import Settings
from fusetune_service.access import is_loopback
from fusetune_service.app import create_app
from fusetune_store.database import Database
from fusetune_store.tokens import Keyring

log = structlog.get_logger()


def listen(database: Database, host: str, port: int) -> socket.socket:
    """Bind now, so that a refusal or a taken port shows before anything else has started."""
    with database.connect() as connection:
        if not is_loopback(host) and not Keyring(connection).callers:
            raise Rejection(
                ProblemCode.FORBIDDEN,
                f"Refusing to listen on {host}, beyond loopback, with no token to check. "
                "Make one first: fusetune token create NAME --scope admin",
            )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048)


def serve(settings: Settings, database: Database, listener: socket.socket) -> None:
    """Answer requests until SIGINT or SIGTERM."""
    host, port = listener.getsockname()[:2]
    app = create_app(settings, database, loopback=is_loopback(host))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.waiting.close()
            await super().shutdown(sockets)

    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=10)
    log.info("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}")
    gc.freeze()  # Else every full collection walks all that was imported, and stalls the requests in flight.
    Server(config).run([listener])
