"""The logs of the long-running commands: readable on a terminal, and elsewhere one JSON object a line."""

import logging
import sys

import structlog


def configure_logs() -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        [*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=stamps))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("fusetune", "fusetune_service", "fusetune_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
    # DBOS installs a handler of its own wherever it finds none.
    dbos = logging.getLogger("dbos")
    dbos.handlers, dbos.propagate = [handler], False
