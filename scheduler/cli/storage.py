"""Commands for the database as a whole."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import REFUSED, CommandContext, HomeOption, JsonOption, fail, print_json, say, with_store

if TYPE_CHECKING:
    from ...state.db.engine import Database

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
        say(f"Wrote {file} ({size / 1e6:.1f} MB). To restore it, stop Wakeful and run `wakeful restore FILE`.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or any copy of a SQLite database.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a backup in place of the SQLite database. Its unfinished runs wait for you."""
    from ...state.db import backup as backups
    from ...state.db.engine import Database
    from ..daemon.lock import home_lock
    from ..home.settings import find_home, read_settings

    path = find_home(home)
    configured = read_settings(path)[0].database or ""
    is_postgres = configured.startswith(_POSTGRES)
    with home_lock(path), closing(Database(path / "state", None if is_postgres else configured)) as database:
        database.lock()
        kept = backups.restore(database, file.expanduser().absolute())
    if as_json:
        print_json({"file": database.engine.url.database, "replaced": kept and str(kept)})
        return
    say(f"Restored {database.engine.url.database}. Its unfinished runs wait for you; see `wakeful status`.")
    if kept:
        say(f"The database that it replaced is kept in {kept}.")
    if is_postgres:
        say("This home uses PostgreSQL, which is unchanged: go on with `wakeful move` into an empty database.")


def move(
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="An empty PostgreSQL database. Default: the `database` setting."),
    ] = None,
    back: Annotated[bool, typer.Option("--back", help="Use the SQLite file again, as it was at the move.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the home's SQLite database into PostgreSQL, whole. Runs in flight go on there."""
    from ...state.db.engine import Database
    from ..daemon.lock import home_lock
    from ..home.settings import find_home, read_settings

    path = find_home(home)
    configured = read_settings(path)[0].database or ""
    url = url or configured
    if not back and not url.startswith(_POSTGRES):
        fail("name a PostgreSQL database, as in: wakeful move postgresql://user@host/name")
    with closing(Database(path / "state", None if configured.startswith(_POSTGRES) else configured)) as source:
        if not Path(str(source.engine.url.database)).exists():
            fail(f"there is no SQLite database to move: {source.engine.url.database} is missing", REFUSED)
        with home_lock(path):
            source.migrate()
            if back:
                _move_back(source, as_json)
                return
            counts = _copy(source, url)
    if as_json:
        print_json(counts)
        return
    say(f"Copied {counts['runs']:,} runs, {counts['events']:,} events and all else: {sum(counts.values()):,} rows.")
    if url != configured:
        say("Now set `database` in wakeful.toml, or WAKEFUL_DATABASE in .env, to that URL.")
    say("The SQLite file is kept, and marked so that no daemon starts on it.")


def _copy(source: "Database", url: str) -> dict[str, int]:
    from ...state.db import marks, restores
    from ...state.db.commit_file import CommitFile
    from ...state.db.copy import check_empty, copy_tables
    from ...state.db.engine import Database
    from ...state.types import Mark

    with closing(Database(source.folder, url)) as target:
        target.migrate()
        check_empty(target)
        restores.check(source)
        # Other commands wait, so that none of their writes lands in the middle of the copy.
        with restores.transaction(source) as tx:
            marks.put(tx, Mark.MOVED, target.engine.url.set(drivername="postgresql", query={}).render_as_string())
            counts = copy_tables(source, target)
        CommitFile(source).clear()
    return counts


def _move_back(source: "Database", as_json: bool) -> None:
    from ...state.db import marks, restores
    from ...state.types import Mark

    with restores.transaction(source) as tx:
        if not marks.remove(tx, Mark.MOVED):
            fail(f"{source.engine.url.database} has not been moved", REFUSED)
        marks.put(tx, Mark.BACKUP)
    if as_json:
        print_json({"file": source.engine.url.database})
    else:
        say("The SQLite file can be used again, once `database` is not set. Its unfinished runs will wait for you.")
