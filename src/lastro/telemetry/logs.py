"""Structured logs on standard error: readable on a terminal, one JSON object per line elsewhere."""

import sys
import traceback
from pathlib import Path

import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logs() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )


def log_fault(event: str, error: BaseException) -> None:
    """Logs an error's type and stack. Its message stays out, since it may quote a row or a request."""
    frames = traceback.extract_tb(error.__traceback__)
    log.error(
        event,
        error=type(error).__name__,
        sqlstate=getattr(error, "sqlstate", None),
        stack=[f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames],
    )
