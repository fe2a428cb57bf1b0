"""Commands for the database as a whole."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from .common import REFUSED, CommandContext, HomeOption, JsonOption, fail, print_json, say, with_store

_POSTGRES = ("postgres://", "postgresql://", "postgresql+")


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The SQLite file to write.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the database to one file, also while the daemon works."""
    from ...state.db.backup import back_up

    file = file.expanduser().absolute()

    async def copy(context: CommandContext) -> None:
        back_up(context.store.database, file)

    with_store(home, copy)
    size = file.stat().st_size
    if as_json:
        print_json({"file": str(file), "bytes": size})
    else:
        say(f"Wrote {file} ({size / 1e6:.1f} MB). To restore it, stop Wakeful and put it in place of state/wakeful.db*")


def move(
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="An empty PostgreSQL database. Default: the `database` setting."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the home's SQLite database into PostgreSQL, whole. Runs in flight go on there."""
    from ...state.db.copy import copy_tables
    from ...state.db.engine import Database
    from ..daemon.lock import home_lock
    from ..home.settings import find_home, read_settings

    path = find_home(home)
    configured = read_settings(path)[0].database or ""
    url = url or configured
    if not url.startswith(_POSTGRES):
        fail("name a PostgreSQL database, as in: wakeful move postgresql://user@host/name")
    state = path / "state"
    with closing(Database(state, None if configured.startswith(_POSTGRES) else configured)) as source:
        if not Path(str(source.engine.url.database)).exists():
            fail(f"there is no SQLite database to move: {source.engine.url.database} is missing", REFUSED)
        with home_lock(path), closing(Database(state, url)) as target:
            source.migrate()
            target.migrate()
            source.lock()  # Other commands wait, so that none of their writes lands in the middle of the copy.
            counts = copy_tables(source, target)
    if as_json:
        print_json(counts)
        return
    say(f"Copied {counts['runs']:,} runs, {counts['events']:,} events and all else: {sum(counts.values()):,} rows.")
    if url != configured:
        say("Now set `database` in wakeful.toml, or WAKEFUL_DATABASE in .env, to that URL.")
    say("The SQLite file is left as it was. A daemon started on it would do its open runs a second time.")
