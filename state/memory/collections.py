"""Collections of text chunks, in which notes, knowledge documents and skill descriptions are all stored.

In SQL, collections are the table `books` and chunks are the table `passages`.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from ..common.text import clean
from ..db.transaction import Tx
from ..rows import ChunkRow, CollectionRow
from ..types import CollectionKind, Topic
from .tokenizer import terms


class Collection(NamedTuple):
    """The name of a collection, which need not exist yet. `find` returns its row."""

    kind: CollectionKind
    owner: str
    """The name of the agent, of the named collection or of the folder, depending on `kind`."""
    thread: str = ""


class Chunk(NamedTuple):
    """A chunk that is ready to be stored."""

    title: str
    text: str
    terms: list[str]

    @classmethod
    def of(cls, title: str, text: str) -> Self:
        """Tokenize the text. This is the slow part of a write, so call it before the transaction."""
        return cls(clean(title), clean(text), terms(title) + terms(text))


class DeletedChunk(NamedTuple):
    number: int
    title: str
    terms: str


def find(tx: Tx, collection: Collection) -> CollectionRow | None:
    sql = "SELECT * FROM books WHERE kind = :kind AND owner = :owner AND thread = :thread"
    return tx.fetch_one(CollectionRow, sql, **collection._asdict())


def of_all_threads(tx: Tx, kind: CollectionKind, agent: str) -> list[CollectionRow]:
    """Return the agent's collections of this kind, one for each thread that has one."""
    return tx.fetch_all(
        CollectionRow, "SELECT * FROM books WHERE kind = :kind AND owner = :agent", kind=kind, agent=agent
    )


def lock(tx: Tx, collection: Collection) -> int:
    """Lock the collection until the transaction ends, creating it if need be, and return its number."""
    return tx.value(
        """INSERT INTO books (kind, owner, thread) VALUES (:kind, :owner, :thread)
        ON CONFLICT (kind, owner, thread) DO UPDATE SET size = books.size RETURNING number""",
        **collection._asdict(),
    )


def term_prefix(collection_number: int) -> str:
    """Return the prefix of the collection's terms in the index. It keeps a search from reading other collections."""
    return f"{collection_number}x"


def in_numbers(tx: Tx, numbers: Iterable[int]) -> tuple[str, str]:
    """Return an SQL test that the column before it is one of `numbers`, and the value of its parameter `:numbers`.

    The numbers travel as one parameter, so that one compiled statement serves any count of them.
    """
    joined = ",".join(map(str, numbers))
    if tx.postgres:
        return "= ANY(CAST(:numbers AS bigint[]))", f"{{{joined}}}"
    return "IN (SELECT value FROM json_each(:numbers))", f"[{joined}]"


def put_chunk(tx: Tx, collection_number: int, key: str, part: int, chunk: Chunk, run_id: str | None = None) -> bool:
    """Store the chunk, and return whether that changed anything. The caller must have locked the collection."""
    where = {"collection": collection_number, "key": key, "part": part}
    old = tx.first("SELECT title, text FROM passages WHERE book = :collection AND key = :key AND part = :part", **where)
    if old == (chunk.title, chunk.text):
        return False
    if old:
        delete_chunks(tx, collection_number, key, part, 1)
    prefix = term_prefix(collection_number)
    number = tx.value(
        """INSERT INTO passages (book, key, part, title, text, terms, at, run_id)
        VALUES (:collection, :key, :part, :title, :text, :terms, :at, :run_id) RETURNING number""",
        **where,
        title=chunk.title,
        text=chunk.text,
        terms=prefix + f" {prefix}".join(chunk.terms),
        at=tx.now,
        run_id=run_id,
    )
    sql = "UPDATE books SET size = size + 1, length = length + :length, latest = :number WHERE number = :collection"
    tx.execute(sql, collection=collection_number, number=number, length=max(len(chunk.terms), 1))
    if (Topic.CHUNKS, "", 0.0) not in tx.signals:
        tx.signal(Topic.CHUNKS)
    return True


def delete_chunks(tx: Tx, collection_number: int, key: str, first_part: int, limit: int) -> list[DeletedChunk]:
    """Delete up to `limit` of the key's chunks, from `first_part` on. The caller must have locked the collection."""
    deleted = tx.fetch_all(
        DeletedChunk,
        """DELETE FROM passages WHERE number IN (
            SELECT number FROM passages WHERE book = :collection AND key = :key AND part >= :first_part
            ORDER BY part LIMIT :limit
        ) RETURNING number, title, terms""",
        collection=collection_number,
        key=key,
        first_part=first_part,
        limit=limit,
    )
    if deleted:
        tx.execute_many("DELETE FROM vectors WHERE passage = :number", [{"number": chunk.number} for chunk in deleted])
        term_count = sum(chunk.terms.count(" ") + 1 for chunk in deleted)
        sql = "UPDATE books SET size = size - :size, length = length - :length WHERE number = :collection"
        tx.execute(sql, collection=collection_number, size=len(deleted), length=term_count)
    return deleted


def chunks_by_number(tx: Tx, numbers: Iterable[int]) -> list[ChunkRow]:
    condition, parameter = in_numbers(tx, numbers)
    return tx.fetch_all(ChunkRow, f"SELECT * FROM passages WHERE number {condition}", numbers=parameter)


def newest_chunks(tx: Tx, scope: list[CollectionRow], limit: int) -> list[ChunkRow]:
    sql = "SELECT * FROM passages WHERE book = :collection ORDER BY number DESC LIMIT :limit"
    chunks = [chunk for row in scope for chunk in tx.fetch_all(ChunkRow, sql, collection=row.number, limit=limit)]
    return sorted(chunks, key=lambda chunk: chunk.number, reverse=True)[:limit]
