"""Column and index types that are the same on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, Integer, text
from sqlmodel import AutoString, Field

NEVER_REUSES_NUMBERS = {"sqlite_autoincrement": True}
"""Without this option of a table, SQLite gives the numbers of its last rows out again once they are deleted."""


def serial() -> Any:
    # SQLite numbers rows by itself only in a key of type INTEGER.
    return Field(sa_type=BigInteger().with_variant(Integer, "sqlite"), primary_key=True)  # pyright: ignore[reportArgumentType]


def big(**options: Any) -> Any:
    return Field(sa_type=BigInteger, **options)


def moment(**options: Any) -> Any:
    return Field(sa_type=Double, **options)


def counter() -> Any:
    return Field(sa_type=BigInteger, sa_column_kwargs={"server_default": "0"})


def choice(**options: Any) -> Any:
    """An enum is stored as its value in a text column, so that a new member needs no migration."""
    return Field(sa_type=AutoString, **options)


def flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))
