"""The `wakeful` command."""

import gc
import os
import signal
import sys


def main() -> None:
    # Imports and runs make many objects and few cycles. Python's default would collect thirty times as often.
    gc.set_threshold(20_000, 20, 20)
    if _command(sys.argv[1:]) == "serve":
        _expect_signals()
    from .app import app

    try:
        app(prog_name="wakeful")
    finally:
        gc.freeze()  # This skips the last collection at exit.


def _command(arguments: list[str]) -> str | None:
    """Return the command's name, which is needed before the slow import of the parser."""
    words = (word for before, word in zip(["", *arguments], arguments, strict=False) if before != "--home")
    return next((word for word in words if not word.startswith("-")), None)


def _expect_signals() -> None:
    """Until the daemon takes the signals over, it has read nothing to reload and holds nothing to release."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
