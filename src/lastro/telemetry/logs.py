"""Structured logs on standard error: readable on a terminal, one JSON object per line elsewhere."""

import logging
import sys
import traceback
from pathlib import Path

import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logs() -> None:
    # The standard library's handler swallows a failed write, so a full disk or a closed pipe cannot stop the writer.
    output = logging.Logger("lastro")
    output.addHandler(logging.StreamHandler(sys.stderr))
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: output,
    )


def log_fault(event: str, error: BaseException) -> None:
    """Logs an error's type and stack. Its message stays out, since it may quote a row or a request."""
    frames = traceback.extract_tb(error.__traceback__)
    log.error(
        event,
        error=type(error).__name__,
        sqlstate=getattr(error, "sqlstate", None),
        frames=[f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames],
    )
