"""What all commands share: `--home`, `--json`, an open store, output and errors.

`wakeful --help` imports every command, so commands import all else inside their functions:

    def pause(agent: str, home: HomeOption = None, as_json: JsonOption = False) -> None:
        from ...state import steering

        with_store(home, lambda opened: opened.store.try_write(steering.pause, agent, True))
"""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn, TypeVar

import typer

from ..formatting import plain
from .output import print_json, print_table, say

if TYPE_CHECKING:
    from ...state.common.secrets import Secrets
    from ...state.db.store import Store
    from ..home.settings import Settings

__all__ = ["plain", "print_json", "print_table", "say"]

T = TypeVar("T")

REFUSED, USAGE, WAITING = 1, 2, 3


def _or_from_before(context: typer.Context, option: typer.CallbackParam, given: Any) -> Any:
    """An option that may also stand before the command."""
    return given or (context.parent.params.get(option.name or "") if context.parent else given)


HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        callback=_or_from_before,
        help="The home. Default: WAKEFUL_HOME, else ~/.wakeful.",
    ),
]
"""For a parameter named `home`, to be passed to `with_store` or `find_home`."""

JsonOption = Annotated[bool, typer.Option("--json", callback=_or_from_before, help="Print JSON.")]


class Opened(NamedTuple):
    path: Path
    settings: "Settings"
    secrets: "Secrets"
    store: "Store"


def with_store(home: Path | None, work: Callable[[Opened], Awaitable[T]]) -> T:
    """Await `work` with the home's database open. No agent file is read, so a broken one is not in the way."""
    import asyncio

    from ..home.settings import find_home, open_store, read_settings

    path = find_home(home)
    settings, secrets = read_settings(path)
    log_warnings_only()

    async def opened() -> T:
        store = open_store(path, settings)
        try:
            return await work(Opened(path, settings, secrets, store))
        finally:
            await store.close()

    return asyncio.run(opened())


def log_warnings_only() -> None:
    """Keep standard output for the command's answer."""
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback),
            lambda _logger, _level, line: plain(str(line)),
        ],
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def fail(message: object, code: int = USAGE) -> NoReturn:
    typer.echo(plain(str(message)), err=True)
    raise typer.Exit(code)


def exit_code(error: Exception) -> int | None:
    """The exit code of an error whose message is meant for the owner. Commands just let these rise."""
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
