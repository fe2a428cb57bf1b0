"""The tables of notes, thread state and indexed documents.

The SQL names are older than the Python ones: `book` is a collection, `passage` a chunk and `stamp` a fingerprint. The
full-text index over `passages.terms` is derived data, so it has no class here.
"""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from ..types import CollectionKind
from .columns import NEVER_REUSES_NUMBERS, big, choice, counter, moment, partial, serial


class CollectionRow(SQLModel, table=True):
    """A set of chunks that are searched together. Every change to its chunks locks this row first."""

    __tablename__ = "books"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("books_by_name", "kind", "owner", "thread", unique=True),
        partial("books_to_embed", "number", where="embedded < latest"),
    )

    number: int = serial()
    kind: CollectionKind = choice()
    owner: str
    thread: str
    size: int = counter()
    """How many chunks the collection has."""
    length: int = counter()
    """How many terms its chunks have in total."""
    latest: int = counter()
    """The number of the last chunk that was added."""
    embedded: int = counter()
    """Chunks up to this number have a vector from `model`."""
    model: str | None


class ChunkRow(SQLModel, table=True):
    """A note, a skill's description or a part of a document. It is never updated: a rewrite gets a new number."""

    __tablename__ = "passages"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("passages_by_key", "book", "key", "part", unique=True),
        Index("passages_by_book", "book", "number"),
        NEVER_REUSES_NUMBERS,
    )

    number: int = serial()
    book: int = big()
    key: str
    """The note's normalized title, the skill's name, or the file's path within its folder."""
    part: int
    """The chunk's position in its document, from 0."""
    title: str
    text: str
    terms: str
    """The search terms, separated by spaces. Each begins with the collection's `term_prefix`."""
    at: float = moment()
    run_id: str | None


class VectorRow(SQLModel, table=True):
    __tablename__ = "vectors"  # pyright: ignore[reportAssignmentType]

    passage: int = serial()
    data: bytes


class DocumentRow(SQLModel, table=True):
    """An indexed file. `stamp` is the fingerprint that it had then, or is empty while it is only partly indexed."""

    __tablename__ = "documents"  # pyright: ignore[reportAssignmentType]

    book: int = big(primary_key=True)
    key: str = Field(primary_key=True)
    stamp: str


class StateValueRow(SQLModel, table=True):
    __tablename__ = "thread_state"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    thread: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    value: str
    """The value, encoded as JSON."""
    at: float = moment()
    run_id: str | None


class RevisionRow(SQLModel, table=True):
    """One version of a note or of a value of state."""

    __tablename__ = "revisions"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (Index("revisions_by_key", "book", "key", "number"),)

    number: int = serial()
    book: int = big()
    key: str
    title: str
    text: str | None
    """It is None for the version that removed the note or value."""
    at: float = moment()
    run_id: str | None
    """It is None if the owner made the change."""
