"""The tables of messages that leave: notifications, and the ends of runs that wake other agents."""

from sqlmodel import Field, SQLModel

from ..types import MessageKind, MessageStatus
from .columns import big, choice, counter, moment, partial, serial


class SubscriptionRow(SQLModel, table=True):
    __tablename__ = "subscriptions"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    """An agent's name, or `*` for all."""
    kind: str = Field(primary_key=True)
    target: str = Field(primary_key=True)
    """Names of variables, never a URL; or `after:` and the trigger to fire."""


class MessageRow(SQLModel, table=True):
    __tablename__ = "outbox"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        partial("outbox_due", "target", "due_at", "number", where="due_at IS NOT NULL"),
        partial("outbox_by_run", "run_id", where="run_id IS NOT NULL"),
        partial("outbox_troubled", "number", where="error IS NOT NULL"),
    )

    number: int = serial()
    target: str
    agent: str
    kind: MessageKind = choice()
    run_id: str | None
    cause: str | None
    detail: str | None
    run: str | None
    """JSON: those of the run's columns that can change, as they were. Cleared once the message has left."""
    repeats: int = counter()
    """How many collapsed messages it stands for; in one that reports a recovery, how many runs had failed."""
    created_at: float = moment()
    due_at: float | None = moment()
    """Its next attempt, or the end of the lease of the present one."""
    attempts: int = counter()
    status: MessageStatus = choice()
    error: str | None


class AlarmRow(SQLModel, table=True):
    """Trouble that a target has been told of, by which repeats collapse and a recovery is noticed."""

    __tablename__ = "alarms"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    """`*` for a cause that agents share."""
    target: str = Field(primary_key=True)
    kind: MessageKind = choice(primary_key=True)
    cause: str = Field(primary_key=True)
    times: int = counter()
    told_at: float = moment()
    """When its latest message is or was due."""
    wordings: str
    """Digests of the details that were told."""
    held: int | None = big()
    """The message that gathers its repeats."""
