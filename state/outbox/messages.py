"""The attempts to deliver the messages in the outbox."""

from ..db.transaction import Tx
from ..rows import MessageRow
from ..types import MessageStatus, sql_list


def due_times(tx: Tx) -> list[tuple[str, float]]:
    """Return each target with the time of its next message. It costs one index probe for each target."""
    sql = """SELECT target, due_at FROM outbox WHERE due_at IS NOT NULL AND target > :previous
        ORDER BY target, due_at LIMIT 1"""
    found: list[tuple[str, float]] = []
    target = ""
    while row := tx.first(sql, previous=target):
        target, due_at = row
        found.append((target, due_at))
    return found


def next_due(tx: Tx, target: str) -> float | None:
    return tx.value("SELECT MIN(due_at) FROM outbox WHERE target = :target AND due_at IS NOT NULL", target=target)


def retry_now(tx: Tx) -> None:
    """Make failed messages due at once, as a daemon does when it starts.

    On SQLite no other sender can be alive, so messages that are still leased become due too.
    """
    statuses = [MessageStatus.PENDING] if tx.postgres else [MessageStatus.PENDING, MessageStatus.SENDING]
    tx.execute(f"UPDATE outbox SET due_at = :now WHERE due_at > :now AND status IN {sql_list(statuses)}", now=tx.now)


def claim(tx: Tx, target: str, lease: float) -> MessageRow | None:
    """Return the target's next due message, which no other node takes during the lease."""
    return tx.fetch_one(
        MessageRow,
        f"""UPDATE outbox SET status = :sending, due_at = :until, attempts = attempts + 1 WHERE number = (
        SELECT number FROM outbox WHERE target = :target AND due_at <= :now ORDER BY due_at, number
        LIMIT 1 {tx.skip_locked}) RETURNING *""",
        sending=MessageStatus.SENDING,
        target=target,
        now=tx.now,
        until=tx.now + lease,
    )


def record_attempt(
    tx: Tx, message: MessageRow, status: MessageStatus, error: str | None = None, retry_in: float | None = None
) -> None:
    """Record an attempt's outcome, unless another node has taken the message over."""
    tx.execute(
        f"""UPDATE outbox SET status = :status, error = :error, due_at = :due_at {"" if error else ", run = NULL"}
        WHERE number = :number AND attempts = :attempts""",
        number=message.number,
        attempts=message.attempts,
        status=status,
        error=error,
        due_at=None if retry_in is None else tx.now + retry_in,
    )
