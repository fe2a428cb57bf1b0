"""The tables of notes, state and indexed documents. The full-text index over `passages.terms` is derived from them."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from .columns import big, counter, moment, partial, serial


class CollectionRow(SQLModel, table=True):
    """Passages that are searched together. Every change to them locks this row first."""

    __tablename__ = "books"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("books_by_name", "kind", "owner", "thread", unique=True),
        partial("books_to_embed", "number", where="embedded < latest"),
    )

    number: int = serial()
    kind: str
    owner: str
    thread: str
    size: int = counter()
    length: int = counter()
    """The terms in all its passages."""
    latest: int = counter()
    """The number of the last passage that was added."""
    embedded: int = counter()
    """Passages up to this number have a vector from `model`."""
    model: str | None


class ChunkRow(SQLModel, table=True):
    """A note, a skill's description or a part of a document. It is never updated: a rewrite gets a new number."""

    __tablename__ = "passages"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("passages_by_key", "book", "key", "part", unique=True),
        Index("passages_by_book", "book", "number"),
        {"sqlite_autoincrement": True},
    )

    number: int = serial()
    book: int = big()
    key: str
    part: int
    title: str
    text: str
    terms: str
    at: float = moment()
    run_id: str | None


class VectorRow(SQLModel, table=True):
    __tablename__ = "vectors"  # pyright: ignore[reportAssignmentType]

    passage: int = serial()
    data: bytes


class DocumentRow(SQLModel, table=True):
    """A file that is wholly indexed, as it was when it had this stamp."""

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
    """JSON."""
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
    """None where it was removed."""
    at: float = moment()
    run_id: str | None
    """None where the owner made the change."""
