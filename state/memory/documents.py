"""Which files a book has indexed. Each step can be repeated, so a crash or a second node does no harm."""

from ..db.transaction import Tx
from . import collections
from .collections import Chunk, Collection

BATCH = 10
"""Passages to a transaction."""


def stamps(tx: Tx, book: Collection) -> dict[str, str]:
    row = collections.find(tx, book)
    return dict(tx.rows("SELECT key, stamp FROM documents WHERE book = :book", book=row.number)) if row else {}


def put_parts(tx: Tx, book: Collection, key: str, first: int, parts: list[Chunk]) -> None:
    number = collections.lock(tx, book)
    _stamp(tx, number, key, "")
    for part, passage in enumerate(parts, first):
        collections.put(tx, number, key, part, passage)


def conclude(tx: Tx, book: Collection, key: str, parts: int, stamp: str | None) -> bool:
    """Drop what lies past the file's last part, and then stamp it, or forget it. False asks for another call."""
    number = collections.lock(tx, book)
    if len(collections.take(tx, number, key, parts, BATCH)) == BATCH:
        _stamp(tx, number, key, "")
        return False
    if stamp is None:
        tx.run("DELETE FROM documents WHERE book = :book AND key = :key", book=number, key=key)
    else:
        _stamp(tx, number, key, stamp)
    return True


def _stamp(tx: Tx, book: int, key: str, stamp: str) -> None:
    tx.run(
        """INSERT INTO documents (book, key, stamp) VALUES (:book, :key, :stamp)
        ON CONFLICT (book, key) DO UPDATE SET stamp = :stamp""",
        book=book,
        key=key,
        stamp=stamp,
    )
