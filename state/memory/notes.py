"""Notes. A note is one chunk whose key comes from its title, and every version of it is kept."""

import unicodedata

from ..common.text import clean
from ..db.transaction import RefusedError, Tx
from ..rows import ChunkRow
from . import collections, revisions
from .collections import Chunk, Collection

MAX_TITLE = 200
MAX_NOTE = 50_000


def key_of(title: str) -> str:
    """Return the note's key. Titles that differ only in case or spacing have the same key."""
    return " ".join(unicodedata.normalize("NFKC", clean(title)).casefold().split())


def draft(title: str, text: str) -> Chunk:
    """Prepare a note for `write`. Raise `RefusedError` if the title is empty, or it or the text is too long."""
    title, text = " ".join(title.split()), text.replace("\r\n", "\n").strip()
    if not title or max(len(title), len(key_of(title))) > MAX_TITLE:
        raise RefusedError(f"a note's title has 1 to {MAX_TITLE} characters; this one has {len(title):,}")
    if len(text) > MAX_NOTE:
        raise RefusedError(f"a note has at most {MAX_NOTE:,} characters; this one has {len(text):,}, so split it")
    return Chunk.of(title, text)


def write(tx: Tx, collection: Collection, note: Chunk, run_id: str | None = None) -> None:
    number, key = collections.lock(tx, collection), key_of(note.title)
    if collections.put_chunk(tx, number, key, 0, note, run_id):
        revisions.record(tx, number, key, note.title, note.text, run_id)


def remove(tx: Tx, collection: Collection, title: str, run_id: str | None = None) -> bool:
    """Remove the note, and return whether it existed."""
    number, key = collections.lock(tx, collection), key_of(title)
    deleted = collections.delete_chunks(tx, number, key, 0, 1)
    if deleted:
        revisions.record(tx, number, key, deleted[0].title, None, run_id)
    return bool(deleted)


def read(tx: Tx, collection: Collection, title: str) -> ChunkRow | None:
    row = collections.find(tx, collection)
    sql = "SELECT * FROM passages WHERE book = :collection AND key = :key"
    return tx.fetch_one(ChunkRow, sql, collection=row.number, key=key_of(title)) if row else None


def find(tx: Tx, scope: list[Collection], title: str) -> tuple[Collection, ChunkRow] | None:
    """Return the note from the first of these collections that has the title."""
    return next(((collection, note) for collection in scope if (note := read(tx, collection, title))), None)


def replace(tx: Tx, scope: list[Collection], note: Chunk, run_id: str | None = None) -> None:
    """Write the note to the first of these collections, and remove its title from the others."""
    write(tx, scope[0], note, run_id)
    remove_from_all(tx, scope[1:], note.title, run_id)


def remove_from_all(tx: Tx, scope: list[Collection], title: str, run_id: str | None = None) -> None:
    for collection in scope:
        if read(tx, collection, title):  # `remove` would create a collection that does not exist.
            remove(tx, collection, title, run_id)
