"""Logs go to stderr: readable on a terminal, and one JSON object a line otherwise."""

import contextlib
import logging
import sys

import structlog
from structlog.typing import Processor


class _Stderr:
    """A full disk or a closed pipe behind the log must not stop the daemon."""

    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = {"error": str(record.exc_info[1])} if record.exc_info else {}
        structlog.get_logger().warning(record.getMessage(), logger=record.name, **cause)


def configure(level: str) -> None:
    processors: list[Processor] = [structlog.processors.add_log_level]
    if sys.stderr.isatty():
        processors += [structlog.processors.TimeStamper("%H:%M:%S", utc=False)]
        processors += [structlog.dev.ConsoleRenderer()]
    else:
        processors += [structlog.processors.TimeStamper("iso")]
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda *_: _Stderr(),
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
