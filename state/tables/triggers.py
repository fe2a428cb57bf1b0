"""The tables in which triggers keep their place."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from .columns import counter, flag, moment, partial, serial


class CursorRow(SQLModel, table=True):
    __tablename__ = "slot_cursors"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    schedule: str
    """Empty while the trigger is taken out."""
    through: float = moment()
    """Every slot up to here has its event. It never moves back."""


class SeenFileRow(SQLModel, table=True):
    __tablename__ = "seen_files"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    signature: str
    digest: str
    absent_at: float | None = moment()
    """Since when scans have missed it. If it turns up untouched, as on a share that was not mounted, it is no news."""


class AgentWriteRow(SQLModel, table=True):
    """Content that an agent's file tools gave a file."""

    __tablename__ = "agent_writes"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (Index("agent_writes_by_path", "path", "number"), Index("agent_writes_by_time", "at"))

    number: int = serial()
    path: str
    digest: str
    agent: str
    depth: int = counter()
    at: float = moment()
    heeded: str
    """JSON: the triggers that have seen this write, for which the same content is news when it comes again."""


class ScheduledRunRow(SQLModel, table=True):
    """A run that a thread has scheduled for itself."""

    __tablename__ = "wakes"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("wakes_by_thread", "agent", "thread"),
        Index("wakes_by_time", "fired", "at"),
        partial("wakes_one_per_key", "agent", "thread", "key", where="NOT fired", unique=True),
    )

    number: int = serial()
    agent: str
    thread: str
    key: str
    at: float = moment()
    prompt: str
    depth: int = counter()
    fired: bool = flag()
    """It is kept a little longer, to count against the thread's rate."""
