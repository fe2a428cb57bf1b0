"""One moment of the database as one SQLite file, taken while the daemon works."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL

from ..types import Mark
from . import marks, restores
from .engine import Database, DatabaseError, first_line
from .transaction import RefusedError

_SQLITE_HEADER = b"SQLite format 3\0"


def back_up(database: Database, file: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it. It replaces an earlier backup."""
    file = file.resolve()
    _check_destination(database, file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{file.name}.", dir=file.parent) as folder:
        draft = Path(folder) / "wakeful.db"
        draft.touch(0o600)
        (_copy_rows if database.postgres else _copy_pages)(database, draft)
        _mark_as_backup(draft)
        _sync(draft)
        draft.replace(file)
    _sync(file.parent)


def restore(database: Database, file: Path) -> Path | None:
    """Put a backup in place of an unused SQLite database. Return the folder that now has the old one's files."""
    live = Path(str(database.engine.url.database))
    with tempfile.TemporaryDirectory(prefix=".restore.", dir=live.parent) as folder:
        draft = Path(folder) / "wakeful.db"
        draft.touch(0o600)
        with closing(Database(draft.parent, URL.create("sqlite", database=str(file)).render_as_string())) as source:
            if not (file.is_file() and source.revision()):
                raise RefusedError(f"{file} is not a backup of Wakeful")
            _copy_pages(source, draft)
        with closing(Database(draft.parent)) as target:
            target.migrate()
        _mark_as_backup(draft)
        _sync(draft)
        # The log belongs to the old file, and would corrupt the new one.
        old = [path for suffix in ("-wal", "-shm", "") if (path := Path(f"{live}{suffix}")).exists()]
        kept = Path(tempfile.mkdtemp(prefix="replaced-", dir=live.parent)) if old else None
        for path in old:
            path.rename(Path(str(kept), path.name))
        draft.rename(live)
    _sync(live.parent)
    return kept


def _check_destination(database: Database, file: Path) -> None:
    live = (database.folder / "wakeful.db" if database.postgres else Path(str(database.engine.url.database))).resolve()
    if str(file) in (f"{live}{suffix}" for suffix in ("", "-wal", "-shm", "-journal")):
        raise RefusedError(f"{file} is the home's own database; name another file")
    if not file.exists():
        return
    if not file.is_file():
        raise RefusedError(f"{file} is not a file; name one, such as wakeful-backup.db")
    with file.open("rb") as existing:
        if existing.read(len(_SQLITE_HEADER)) not in (_SQLITE_HEADER, b""):
            raise RefusedError(f"{file} exists and is not a backup; name another file")
    log = Path(f"{file}-wal")
    if log.exists() and log.stat().st_size:
        raise RefusedError(f"{file} is a database in use; name another file")


def _copy_pages(database: Database, draft: Path) -> None:
    try:
        with closing(database.engine.raw_connection()) as source, closing(sqlite3.connect(draft)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise DatabaseError(f"no backup was made: {first_line(error)}") from error


def _copy_rows(database: Database, draft: Path) -> None:
    from .copy import copy_tables

    with closing(Database(draft.parent)) as target:
        target.migrate()
        copy_tables(database, target)


def _mark_as_backup(draft: Path) -> None:
    """The mark makes the first start from this file hold its unfinished runs."""
    with closing(Database(draft.parent)) as target:
        with restores.transaction(target) as tx:
            marks.remove(tx, Mark.MOVED)
            marks.put(tx, Mark.BACKUP)
        with target.engine.connect() as connection:
            # Closing would do the same, but hide a full disk.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
