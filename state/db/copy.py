"""Copying every table from one database to another, of either kind, in one transaction."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, RowMapping, Table, func, select, text
from sqlalchemy.exc import DBAPIError

from ..tables import all_tables
from .engine import Database, DatabaseError, first_line
from .transaction import RefusedError

BATCH_BYTES = 4_000_000
# An event may hold 25 MB.
ROWS_AT_ONCE = 16
# These tables describe the processes at one database. A copied lease would hold its dead node's runs.
_NOT_COPIED = ("nodes", "node_agents", "receipts")


def copy_tables(source: Database, target: Database) -> dict[str, int]:
    """Copy one moment of `source` into `target`, which is migrated and empty. Return each table's number of rows."""
    try:
        with source.engine.connect() as reading, target.engine.connect() as writing:
            if source.postgres:
                reading.execution_options(isolation_level="REPEATABLE READ")
            else:
                reading.exec_driver_sql("BEGIN")
            writing.exec_driver_sql("BEGIN")
            try:
                tables = _copied_tables()
                _lock_empty(writing, tables)
                counts = {table.name: _copy(table, reading, writing) for table in tables}
                if target.postgres:  # Its first queries would be planned for empty tables.
                    writing.exec_driver_sql(f"ANALYZE {', '.join(counts)}")
                writing.exec_driver_sql("COMMIT")
            finally:
                # Closing a connection ends its transaction, whatever state that is in.
                reading.invalidate()
                writing.invalidate()
    except DBAPIError as error:
        raise DatabaseError(f"nothing was copied: {first_line(error)}") from error
    return counts


def _lock_empty(target: Connection, tables: list[Table]) -> None:
    for table in tables:
        if target.dialect.name == "postgresql":
            target.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")
        _refuse_rows(target, table)


def check_empty(target: Database) -> None:
    with target.engine.connect() as connection:
        for table in _copied_tables():
            _refuse_rows(connection, table)


def _copied_tables() -> list[Table]:
    return [table for table in all_tables() if table.name not in _NOT_COPIED]


def _refuse_rows(target: Connection, table: Table) -> None:
    if target.scalar(select(1).select_from(table).limit(1)):
        raise RefusedError(f"the target database is in use: its table `{table.name}` has rows; name an empty one")


def _copy(table: Table, source: Connection, target: Connection) -> int:
    count = 0
    rows = source.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE)).mappings()
    for batch in _batches(rows):
        target.execute(table.insert(), batch)
        count += len(batch)
    _carry_numbering(table, source, target)
    return count


def _batches(rows: Iterable[RowMapping]) -> Iterator[list[dict[str, Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(dict(row))
        size += 1000 + sum(len(value) for value in row.values() if isinstance(value, str | bytes))
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _carry_numbering(table: Table, source: Connection, target: Connection) -> None:
    """Make the target count on from the highest number that was ever given, even to a row that is now deleted."""
    column = table.autoincrement_column
    if column is None:
        return
    names = {"table": table.name, "column": column.name}
    sequence = "CAST(pg_get_serial_sequence(:table, :column) AS regclass)"
    if source.dialect.name == "postgresql":
        given = source.scalar(text(f"SELECT pg_sequence_last_value({sequence})"), names)
    else:
        given = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :table"), names)
    last = max(given or 0, target.scalar(select(func.max(column))) or 0)
    if last and target.dialect.name == "postgresql":
        target.execute(text(f"SELECT setval({sequence}, :last)"), names | {"last": last})
    elif last and table.dialect_options["sqlite"]["autoincrement"]:
        target.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), names)
        target.execute(text("INSERT INTO sqlite_sequence (name, seq) VALUES (:table, :last)"), names | {"last": last})
