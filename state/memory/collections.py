"""Books of passages: the one store behind notes, knowledge and skills."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from ..common.text import clean
from ..db.transaction import Row, Tx
from .tokenizer import terms


class Collection(NamedTuple):
    kind: Literal["thread", "agent", "named", "state", "folder", "skills"]
    owner: str
    """An agent, or the name of a named book or of a folder."""
    thread: str = ""


class Chunk(NamedTuple):
    title: str
    text: str
    terms: list[str]

    @classmethod
    def of(cls, title: str, text: str) -> Self:
        """Finding the terms is the slow part of a write, so it is done before the transaction."""
        return cls(clean(title), clean(text), terms(title) + terms(text))


def find(tx: Tx, book: Collection) -> Row | None:
    return tx.first("SELECT * FROM books WHERE kind = :kind AND owner = :owner AND thread = :thread", **book._asdict())


def lock(tx: Tx, book: Collection) -> int:
    """The book's number. It is created if need be, and no other transaction changes it until this one ends."""
    return tx.value(
        """INSERT INTO books (kind, owner, thread) VALUES (:kind, :owner, :thread)
        ON CONFLICT (kind, owner, thread) DO UPDATE SET size = books.size RETURNING number""",
        **book._asdict(),
    )


def tag(book: int) -> str:
    """What each term begins with in the index, so that searching one book never walks through another."""
    return f"{book}x"


def among(numbers: Iterable[int], tx: Tx) -> tuple[str, str]:
    """SQL to follow a column, and its parameter `:among`. One statement serves any count of numbers."""
    listed = ",".join(map(str, numbers))
    if tx.postgres:
        return "= ANY(CAST(:among AS bigint[]))", f"{{{listed}}}"
    return "IN (SELECT value FROM json_each(:among))", f"[{listed}]"


def put(tx: Tx, book: int, key: str, part: int, passage: Chunk, run_id: str | None = None) -> bool:
    """Store the passage in a locked book, and say whether that changed anything."""
    place = {"book": book, "key": key, "part": part}
    old = tx.first("SELECT title, text FROM passages WHERE book = :book AND key = :key AND part = :part", **place)
    if old == (passage.title, passage.text):
        return False
    if old:
        take(tx, book, key, part, 1)
    prefix = tag(book)
    number = tx.value(
        """INSERT INTO passages (book, key, part, title, text, terms, at, run_id)
        VALUES (:book, :key, :part, :title, :text, :terms, :at, :run_id) RETURNING number""",
        **place,
        title=passage.title,
        text=passage.text,
        terms=prefix + f" {prefix}".join(passage.terms),
        at=tx.now,
        run_id=run_id,
    )
    sql = "UPDATE books SET size = size + 1, length = length + :length, latest = :number WHERE number = :book"
    tx.run(sql, book=book, number=number, length=max(len(passage.terms), 1))
    if ("passages", "", 0.0) not in tx.signals:
        tx.signal("passages")
    return True


def take(tx: Tx, book: int, key: str, first: int, count: int) -> list[Row]:
    """Remove up to `count` parts from the part `first` on, in a locked book. Returns them."""
    gone = tx.rows(
        """DELETE FROM passages WHERE number IN (
            SELECT number FROM passages WHERE book = :book AND key = :key AND part >= :first ORDER BY part LIMIT :count
        ) RETURNING number, title, terms""",
        book=book,
        key=key,
        first=first,
        count=count,
    )
    if gone:
        tx.run_many("DELETE FROM vectors WHERE passage = :number", [{"number": row.number} for row in gone])
        sql = "UPDATE books SET size = size - :size, length = length - :length WHERE number = :book"
        tx.run(sql, book=book, size=len(gone), length=sum(row.terms.count(" ") + 1 for row in gone))
    return gone


def chunks(tx: Tx, numbers: Iterable[int]) -> list[Row]:
    sql, listed = among(numbers, tx)
    return tx.rows(f"SELECT * FROM passages WHERE number {sql}", among=listed)


def newest(tx: Tx, books: list[Row], limit: int) -> list[Row]:
    sql = """SELECT number, book, key, title, text, at, run_id FROM passages WHERE book = :book
        ORDER BY number DESC LIMIT :limit"""
    found = [row for book in books for row in tx.rows(sql, book=book.number, limit=limit)]
    return sorted(found, reverse=True)[:limit]
