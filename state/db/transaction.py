"""A database transaction in progress. Every change and query is a function that takes one as `tx`."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, text
from sqlalchemy.sql.compiler import SQLCompiler

from ..types import Topic
from .row_factory import row_factory

R = TypeVar("R")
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


class _Columns(tuple[Any, ...]):
    """The row type of a query whose caller declares none."""

    __slots__ = ()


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

    def execute(self, sql: str, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        statement, order = _compiled(sql, self._dialect)
        self._cursor.execute(statement, values if order is None else [values[name] for name in order])
        return self._cursor.rowcount

    def execute_many(self, sql: str, rows: list[dict[str, Any]], /) -> None:
        statement, order = _compiled(sql, self._dialect)
        self._cursor.executemany(statement, rows if order is None else [[row[n] for n in order] for row in rows])

    def fetch_all(self, row_type: type[R], sql: str, /, **values: Any) -> list[R]:
        """Return typed rows: whole ones as a class of `state.rows`, others as a `NamedTuple` of their columns."""
        self.execute(sql, **values)
        found = self._cursor.fetchall()
        if not found:
            return []
        return list(map(row_factory(row_type, tuple([column[0] for column in self._cursor.description])), found))

    def fetch_one(self, row_type: type[R], sql: str, /, **values: Any) -> R | None:
        return next(iter(self.fetch_all(row_type, sql, **values)), None)

    def rows(self, sql: str, /, **values: Any) -> list[tuple[Any, ...]]:
        """Return plain tuples, for a caller that unpacks them on the spot."""
        return self.fetch_all(_Columns, sql, **values)

    def first(self, sql: str, /, **values: Any) -> tuple[Any, ...] | None:
        return self.fetch_one(_Columns, sql, **values)

    def column(self, sql: str, /, **values: Any) -> list[Any]:
        """Return the first column of every row."""
        self.execute(sql, **values)
        return [row[0] for row in self._cursor.fetchall()]

    def value(self, sql: str, /, **values: Any) -> Any:
        """Return the first column of the first row, or None."""
        self.execute(sql, **values)
        found = self._cursor.fetchall()
        return found[0][0] if found else None

    def signal(self, topic: Topic, subject: str = "", at: float = 0.0) -> None:
        """Tell every daemon, once this is committed, that `subject` needs a look at the time `at`."""
        self.signals.append((topic, subject, at))


Change = Callable[[Tx], Any]
"""A transaction with its arguments bound."""
