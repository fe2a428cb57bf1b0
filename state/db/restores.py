"""Noticing, before anything else uses it, that the database is a restored copy or the file that a move left behind."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from ..common.clock import Clock, iso
from ..queue import leases, quarantine
from ..types import Mark
from . import marks
from .commit_file import Commit, CommitFile
from .engine import Database, DatabaseError, first_line
from .retention import LAST_COMMIT_RETENTION
from .transaction import Tx


@contextmanager
def _connected(database: Database, clock: Clock | None) -> Iterator[Tx]:
    try:
        with database.engine.connect() as connection:
            yield Tx(connection, (clock or Clock()).now())
    except (DBAPIError, sqlite3.Error, database.engine.dialect.loaded_dbapi.Error) as error:
        raise DatabaseError(f"cannot use {database.engine.url.render_as_string()}: {first_line(error)}") from error


@contextmanager
def transaction(database: Database, clock: Clock | None = None) -> Iterator[Tx]:
    """Write to a database that has no `Store`. Signals are not sent."""
    database.lock()
    try:
        with _connected(database, clock) as tx:
            tx.execute("BEGIN; LOCK TABLE marks IN EXCLUSIVE MODE" if tx.postgres else "BEGIN IMMEDIATE")
            try:
                yield tx
                tx.execute("COMMIT")
            except BaseException:
                tx.connection.invalidate()
                raise
    finally:
        database.unlock()


def check(database: Database, clock: Clock | None = None) -> None:
    """Refuse a database that was moved. In a restored one, hold all work that may have been done since the copy."""
    file = CommitFile(database)
    last = file.read()  # It is read first, so that it cannot name a commit that the queries do not see yet.
    with _connected(database, clock) as tx:
        if moved := marks.find(tx, Mark.MOVED):
            raise DatabaseError(
                f"this SQLite database was moved to {moved.detail} at {iso(moved.at)}; set `database` to that URL. "
                "To use this file again, without what has happened there since, run `wakeful move --back`"
            )
        if not (marks.find(tx, Mark.BACKUP) or _lacks(tx, last, file)):
            return
    with transaction(database, clock) as tx:
        if marks.remove(tx, Mark.BACKUP) or _lacks(tx, last, file):
            marks.put(tx, Mark.RESTORED)
            quarantine.hold_all(tx)
    file.clear()


def _lacks(tx: Tx, last: Commit | None, file: CommitFile) -> bool:
    """Whether the home has made a commit that this database has lost, or never had."""
    if not last:
        return False
    if (tx.value("SELECT batch FROM receipts WHERE writer = :writer", writer=last.writer) or 0) >= last.batch:
        return False
    if not tx.value("SELECT 1 FROM agents LIMIT 1"):  # The database is new.
        return False
    if not tx.postgres:
        return True
    restored = marks.find(tx, Mark.RESTORED)
    noticed_by_another_node = restored is not None and restored.at > last.at
    is_pruned = (tx.value("SELECT MAX(at) FROM receipts") or 0) > last.at + LAST_COMMIT_RETENTION / 2
    joins_other_nodes = last.database != file.database and bool(leases.live_nodes(tx))
    return not (noticed_by_another_node or is_pruned or joins_other_nodes)
