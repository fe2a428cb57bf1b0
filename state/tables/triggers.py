"""The tables in which triggers keep their place."""

from sqlalchemy import Index, Text
from sqlmodel import Field, SQLModel

from .columns import counter, flag, moment, partial, serial


class CursorRow(SQLModel, table=True):
    """How far a trigger has got. Schedules and other kinds of trigger use the columns differently."""

    __tablename__ = "slot_cursors"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    """A schedule's identity. For other kinds it is `@KIND IDENTITY`."""
    schedule: str
    """The schedule as text, or empty while the trigger is removed. For other kinds it is the cursor's position."""
    through: float = moment()
    """Every tick up to this time has its event, and it never moves back. For other kinds it is the last update."""


class SeenFileRow(SQLModel, table=True):
    """A file as a `watch` trigger last saw it."""

    __tablename__ = "seen_files"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    signature: str
    digest: str
    absent_at: float | None = moment()
    """When scans first missed the file. If it returns unchanged, as on a share that was not mounted, nothing fires."""


class ReceivedFileRow(SQLModel, table=True):
    """A file as an agent last had it, from any of its watches."""

    __tablename__ = "received_files"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("received_files_by_location", "location"),
        Index("received_files_by_stamp", "stamp", "digest"),
    )

    agent: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    location: str = Field(sa_type=Text().with_variant(Text(collation="C"), "postgresql"))  # pyright: ignore[reportArgumentType]
    """The absolute path, or empty if it is unknown. It sorts by bytes, so that a folder's files lie together."""
    stamp: str
    """The file's time, size and name, by which it is recognised after a move."""
    signature: str
    digest: str
    owed: str
    """JSON: the versions of the watches that stood beside the one that fired, and have not fired themselves."""
    absent: bool = flag()


class ServedTriggerRow(SQLModel, table=True):
    """A trigger that a home serves, or has served."""

    __tablename__ = "served_triggers"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    home: str = Field(primary_key=True)
    """The host and the path of the home. It is empty on SQLite, which has only one."""
    node: str
    traits: str
    """`Traits` as JSON."""
    at: float = moment()
    """When the home was last known to serve the trigger."""
    retired: bool = flag()


class ClockMarkRow(SQLModel, table=True):
    """A time at which a daemon was running: the latest one, the first after a gap, or one when the clock jumped."""

    __tablename__ = "clock_marks"  # pyright: ignore[reportAssignmentType]

    number: int = serial()
    at: float = moment()
    leap: float = moment()
    """The length of the gap, which is downtime or a wrong clock. It is 0 if there was none."""
    warning: str | None
    """What the owner is told, if the clock was seen to jump."""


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
    """JSON: the watches that have seen this write. If the same content comes again, they take it for an outside one."""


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
    """A row that has fired is kept a little longer, because it counts against the thread's rate limit."""
    made_at: float | None = moment()
    """When it was scheduled, if that was by a delay. Such a run moves with a clock that is set back."""
