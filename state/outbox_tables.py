"""The tables of messages that leave: notifications, and the ends of runs that wake other agents."""

from sqlmodel import Field, SQLModel

from .tables import counter, moment, partial, serial


class Subscription(SQLModel, table=True):
    __tablename__ = "subscriptions"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    """An agent's name, or `*` for all."""
    kind: str = Field(primary_key=True)
    target: str = Field(primary_key=True)


class Message(SQLModel, table=True):
    __tablename__ = "outbox"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (partial("outbox_due", "due_at", where="due_at IS NOT NULL"),)

    number: int = serial()
    target: str
    agent: str
    kind: str
    run_id: str | None
    cause: str | None
    detail: str | None
    created_at: float = moment()
    due_at: float | None = moment()
    attempts: int = counter()
    status: str
    error: str | None
