"""The record of which files a collection has indexed, and with which fingerprint.

A file is written by calls of `put_chunks` and then of `finish`. Each can be repeated, so a crash or a second node does
no harm.
"""

from ..db.transaction import Tx
from . import collections
from .collections import Chunk, Collection

CHUNKS_PER_TRANSACTION = 10
_INCOMPLETE = ""
"""The fingerprint of a file that is partly written. It matches no real one, so after a crash the file is redone."""


def fingerprints(tx: Tx, collection: Collection) -> dict[str, str]:
    """Return the stored fingerprint of each file, by its key."""
    row = collections.find(tx, collection)
    sql = "SELECT key, stamp FROM documents WHERE book = :collection"
    return dict(tx.rows(sql, collection=row.number)) if row else {}


def put_chunks(tx: Tx, collection: Collection, key: str, first_part: int, chunks: list[Chunk]) -> None:
    number = collections.lock(tx, collection)
    _set_fingerprint(tx, number, key, _INCOMPLETE)
    for part, chunk in enumerate(chunks, first_part):
        collections.put_chunk(tx, number, key, part, chunk)


def finish(tx: Tx, collection: Collection, key: str, chunk_count: int, fingerprint: str | None) -> bool:
    """Delete the chunks left over from a longer version of the file, then store its fingerprint.

    With no fingerprint, forget the file. Return False if more chunks may be left: the caller must then call again.
    """
    number = collections.lock(tx, collection)
    if len(collections.delete_chunks(tx, number, key, chunk_count, CHUNKS_PER_TRANSACTION)) == CHUNKS_PER_TRANSACTION:
        _set_fingerprint(tx, number, key, _INCOMPLETE)
        return False
    if fingerprint is None:
        tx.execute("DELETE FROM documents WHERE book = :collection AND key = :key", collection=number, key=key)
    else:
        _set_fingerprint(tx, number, key, fingerprint)
    return True


def _set_fingerprint(tx: Tx, collection_number: int, key: str, fingerprint: str) -> None:
    tx.execute(
        """INSERT INTO documents (book, key, stamp) VALUES (:collection, :key, :fingerprint)
        ON CONFLICT (book, key) DO UPDATE SET stamp = :fingerprint""",
        collection=collection_number,
        key=key,
        fingerprint=fingerprint,
    )
