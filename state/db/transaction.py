"""A transaction in progress, as the named transactions see it."""

import os
from collections import namedtuple
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, text
from sqlalchemy.sql.compiler import SQLCompiler

Row = Any
Signal = tuple[str, str, float]


class RefusedError(Exception):
    """A change that makes no sense in the present state. The message is for the owner."""


def new_id() -> str:
    return os.urandom(8).hex()


@lru_cache(maxsize=1024)
def _compiled(sql: str, dialect: Dialect) -> tuple[str, list[str] | None]:
    compiled = text(sql).compile(dialect=dialect)
    assert isinstance(compiled, SQLCompiler)
    return compiled.string, compiled.positiontup


@lru_cache(maxsize=1024)
def _row_maker(columns: tuple[str, ...]) -> Callable[[Iterable[Any]], Row]:
    return namedtuple("Row", columns, rename=True)._make  # pyright: ignore


class Tx:
    """Runs SQL that both databases understand, with `:name` parameters.

    Statements are compiled once and go straight to the driver, which costs a tenth of `Connection.execute`.
    """

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self.signals: list[Signal] = []
        self._dialect = connection.dialect
        self._cursor: Any = connection.connection.cursor()
        self.postgres = self._dialect.name == "postgresql"
        # SQLite has one writer at a time, so it needs no row locks.
        self.for_update = "FOR UPDATE" if self.postgres else ""
        self.skip_locked = "FOR UPDATE SKIP LOCKED" if self.postgres else ""

    def run(self, sql: str, /, **values: Any) -> int:
        """Execute, and return how many rows changed."""
        statement, order = _compiled(sql, self._dialect)
        self._cursor.execute(statement, values if order is None else [values[name] for name in order])
        return self._cursor.rowcount

    def run_many(self, sql: str, rows: list[dict[str, Any]], /) -> None:
        statement, order = _compiled(sql, self._dialect)
        self._cursor.executemany(statement, rows if order is None else [[row[n] for n in order] for row in rows])

    def rows(self, sql: str, /, **values: Any) -> list[Row]:
        self.run(sql, **values)
        found = self._cursor.fetchall()
        if not found:
            return []
        return list(map(_row_maker(tuple([column[0] for column in self._cursor.description])), found))

    def first(self, sql: str, /, **values: Any) -> Row | None:
        return next(iter(self.rows(sql, **values)), None)

    def value(self, sql: str, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        self.run(sql, **values)
        found = self._cursor.fetchall()
        return found[0][0] if found else None

    def signal(self, topic: str, subject: str = "", at: float = 0.0) -> None:
        """Tell every daemon, once this is committed, that `subject` needs a look at the time `at`."""
        self.signals.append((topic, subject, at))
