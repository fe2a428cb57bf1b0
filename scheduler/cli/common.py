"""What all commands share: `--home`, `--json`, an open store, output and errors.

`wakeful --help` imports every command, so a command imports everything else inside its function:

    def pause(agent: str, home: HomeOption = None, as_json: JsonOption = False) -> None:
        from ..admin import actions

        with_store(home, lambda context: context.store.try_write(actions.pause, context.path, agent))
"""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn, TypeVar

import typer

from ..invisible import escape_controls
from .output import print_json, print_table, say

if TYPE_CHECKING:
    from ...state.common.secrets import Secrets
    from ...state.db.store import Store
    from ..home.settings import Settings

__all__ = ["escape_controls", "print_json", "print_table", "say"]

T = TypeVar("T")

REFUSED, USAGE, WAITING = 1, 2, 3


def _or_global_option(context: typer.Context, option: typer.CallbackParam, given: Any) -> Any:
    """Fall back to the same option given before the command, as in `wakeful --home DIR runs`."""
    return given or (context.parent.params.get(option.name or "") if context.parent else given)


HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        callback=_or_global_option,
        help="The home. Default: WAKEFUL_HOME, else ~/.wakeful.",
    ),
]
"""The parameter must be named `home`. Pass its value to `with_store` or `find_home`."""

JsonOption = Annotated[bool, typer.Option("--json", callback=_or_global_option, help="Print JSON.")]


class CommandContext(NamedTuple):
    """The home that a command works on, with its database open."""

    path: Path
    settings: "Settings"
    secrets: "Secrets"
    store: "Store"


def with_store(home: Path | None, work: Callable[[CommandContext], Awaitable[T]]) -> T:
    """Await `work` with the home's database open. No agent file is read, so a broken one is not in the way."""
    import asyncio

    from ..home.settings import find_home, open_store, read_settings

    path = find_home(home)
    settings, secrets = read_settings(path)
    log_warnings_only()

    async def run_and_close() -> T:
        store = open_store(path, settings)
        try:
            return await work(CommandContext(path, settings, secrets, store))
        finally:
            await store.close()

    return asyncio.run(run_and_close())


def log_warnings_only() -> None:
    """Send warnings to standard error and drop other logs, so that standard output has only the command's answer."""
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback),
            lambda _logger, _level, line: escape_controls(str(line)),
        ],
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def silence_libraries() -> None:
    """Drop the logs of libraries, which would repeat a command's own message with a traceback and unredacted."""
    import logging

    logging.basicConfig(handlers=[logging.NullHandler()])


def fail(message: object, code: int = USAGE) -> NoReturn:
    typer.echo(escape_controls(str(message)), err=True)
    raise typer.Exit(code)


def exit_code(error: Exception) -> int | None:
    """Return the exit code of an error that is meant for the owner, or None. Commands need not catch such errors."""
    import sqlite3

    from ...state.common.secrets import MissingSecretError
    from ...state.db.engine import DatabaseError
    from ...state.db.transaction import RefusedError
    from ..errors import StartError
    from ..home.problems import ConfigurationError
    from ..reports import UsageError

    if isinstance(error, ConfigurationError | StartError | MissingSecretError | UsageError):
        return USAGE
    return REFUSED if isinstance(error, RefusedError | DatabaseError | sqlite3.DatabaseError | OSError) else None
