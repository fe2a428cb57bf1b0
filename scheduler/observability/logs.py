"""The daemon's log on standard error, scrubbed of secrets. It is text on a terminal, and JSON lines elsewhere."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from ...state.common.secrets import Secrets


def configure(secrets: Secrets, level: int = logging.INFO) -> None:
    def scrub(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
        scalars = (int, float, type(None))
        return {key: value if isinstance(value, scalars) else secrets.scrub(str(value)) for key, value in event.items()}

    on_terminal = sys.stderr.isatty()
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
        structlog.processors.format_exc_info,
        scrub,
        # Values are quoted, so that escape codes from a model do not reach the terminal.
        structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        if on_terminal
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=shared,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    library_handler = logging.StreamHandler()
    library_handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *shared]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[library_handler], force=True)
