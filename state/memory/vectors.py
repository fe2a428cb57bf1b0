"""The stored embedding vectors of chunks.

A collection's chunks are embedded in the order of their numbers, so one number (`embedded`) records the progress.
"""

from typing import NamedTuple

from ..db.transaction import Tx
from ..rows import ChunkRow, CollectionRow


class ChunkVector(NamedTuple):
    chunk_number: int
    data: bytes


def switch_model(tx: Tx, model: str) -> None:
    """Reset the progress of every collection that another model embedded, so that it is embedded again."""
    tx.execute("UPDATE books SET embedded = 0 WHERE embedded > 0 AND model <> :model", model=model)


def collections_to_embed(tx: Tx, limit: int, after: int = 0) -> list[CollectionRow]:
    """Return the collections that have chunks without a vector, in the order of their numbers."""
    sql = "SELECT * FROM books WHERE embedded < latest AND number > :after ORDER BY number LIMIT :limit"
    return tx.fetch_all(CollectionRow, sql, after=after, limit=limit)


def embedded_up_to(collection: CollectionRow, model: str) -> int:
    """Return the chunk number up to which the collection has vectors from this model."""
    return collection.embedded if collection.model == model else 0


def next_batch(tx: Tx, collection_number: int, model: str, limit: int) -> tuple[CollectionRow, list[ChunkRow]]:
    """Return the collection's current row, and its next chunks that have no vector from this model."""
    [collection] = tx.fetch_all(CollectionRow, "SELECT * FROM books WHERE number = :number", number=collection_number)
    sql = "SELECT * FROM passages WHERE book = :collection AND number > :after ORDER BY number LIMIT :limit"
    after = embedded_up_to(collection, model)
    return collection, tx.fetch_all(ChunkRow, sql, collection=collection_number, after=after, limit=limit)


def save_batch(tx: Tx, collection: CollectionRow, model: str, vectors: list[ChunkVector]) -> None:
    """Store the vectors for the chunks that `next_batch` returned, unless another node has stored them first."""
    advanced = tx.execute(
        "UPDATE books SET embedded = :after, model = :model WHERE number = :collection AND embedded = :before",
        collection=collection.number,
        before=collection.embedded,
        after=max((vector.chunk_number for vector in vectors), default=collection.latest),
        model=model,
    )
    if advanced and vectors:
        tx.execute_many(
            """INSERT INTO vectors (passage, data) SELECT number, :data FROM passages WHERE number = :chunk_number
            ON CONFLICT (passage) DO UPDATE SET data = excluded.data""",
            [vector._asdict() for vector in vectors],
        )


def read_after(tx: Tx, collection_number: int, model: str, chunk_number: int, limit: int) -> list[ChunkVector]:
    """Return, in order, this model's vectors for the collection's chunks that come after `chunk_number`."""
    return tx.fetch_all(
        ChunkVector,
        """SELECT passages.number, data FROM passages JOIN vectors ON passage = passages.number
        WHERE book = :collection AND passages.number > :after
        AND passages.number <= (SELECT embedded FROM books WHERE books.number = :collection AND model = :model)
        ORDER BY passages.number LIMIT :limit""",
        collection=collection_number,
        model=model,
        after=chunk_number,
        limit=limit,
    )
