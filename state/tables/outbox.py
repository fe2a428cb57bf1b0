"""The tables of outgoing messages: notifications, and the ends of runs that trigger other agents."""

from sqlmodel import Field, SQLModel

from ..types import MessageKind, MessageStatus
from .columns import big, choice, counter, moment, partial, serial


class SubscriptionRow(SQLModel, table=True):
    """A target that gets one kind of message about an agent."""

    __tablename__ = "subscriptions"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    """An agent's name, or `*` for all."""
    kind: str = Field(primary_key=True)
    target: str = Field(primary_key=True)
    """The names of the variables that hold a notification's URL and secret, or `after:` and the agent to trigger."""
    subject: str | None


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
    subject: str | None
    """The subject that the owner gave for this target."""
    run: str | None
    """JSON: a `RunSnapshot` from when the message was queued. It is cleared once the message has been delivered."""
    repeats: int = counter()
    """How many collapsed messages this one stands for. If it reports a recovery, how many runs had failed."""
    created_at: float = moment()
    due_at: float | None = moment()
    """When the next attempt is due, or when the lease of the current attempt ends."""
    attempts: int = counter()
    status: MessageStatus = choice()
    error: str | None


class AlarmRow(SQLModel, table=True):
    """A failure that a target has been told about. It serves to collapse repeats and to notice a recovery."""

    __tablename__ = "alarms"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    """An agent's name, or `*` for a cause that all agents share."""
    target: str = Field(primary_key=True)
    kind: MessageKind = choice(primary_key=True)
    cause: str = Field(primary_key=True)
    times: int = counter()
    told_at: float = moment()
    """When the alarm's latest message is or was due."""
    wordings: str
    """Checksums of the different details that were sent in this quiet period, separated by spaces."""
    held: int | None = big()
    """The number of the held message that counts the alarm's repeats."""
