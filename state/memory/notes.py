"""Notes: passages that are known by their title, and keep their history."""

import unicodedata

from ..common.text import clean
from ..db.transaction import RefusedError, Row, Tx
from . import collections, revisions
from .collections import Chunk, Collection

MAX_TITLE = 200
MAX_NOTE = 50_000


def key_of(title: str) -> str:
    """Titles that differ only in case or spacing name one note."""
    return " ".join(unicodedata.normalize("NFKC", clean(title)).casefold().split())


def draft(title: str, text: str) -> Chunk:
    """The note as `write` takes it. Raises `RefusedError` past a limit."""
    title, text = " ".join(title.split()), text.replace("\r\n", "\n").strip()
    if not title or max(len(title), len(key_of(title))) > MAX_TITLE:
        raise RefusedError(f"a note's title has 1 to {MAX_TITLE} characters; this one has {len(title):,}")
    if len(text) > MAX_NOTE:
        raise RefusedError(f"a note has at most {MAX_NOTE:,} characters; this one has {len(text):,}, so split it")
    return Chunk.of(title, text)


def write(tx: Tx, book: Collection, note: Chunk, run_id: str | None = None) -> None:
    number, key = collections.lock(tx, book), key_of(note.title)
    if collections.put(tx, number, key, 0, note, run_id):
        revisions.record(tx, number, key, note.title, note.text, run_id)


def remove(tx: Tx, book: Collection, title: str, run_id: str | None = None) -> bool:
    number, key = collections.lock(tx, book), key_of(title)
    gone = collections.take(tx, number, key, 0, 1)
    if gone:
        revisions.record(tx, number, key, gone[0].title, None, run_id)
    return bool(gone)


def read(tx: Tx, book: Collection, title: str) -> Row | None:
    row = collections.find(tx, book)
    sql = "SELECT * FROM passages WHERE book = :book AND key = :key"
    return row and tx.first(sql, book=row.number, key=key_of(title))


def of_threads(tx: Tx, kind: str, agent: str) -> list[Row]:
    """The books of all of an agent's threads."""
    return tx.rows("SELECT * FROM books WHERE kind = :kind AND owner = :agent", kind=kind, agent=agent)
