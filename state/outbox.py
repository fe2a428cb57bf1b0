"""Messages that commit with the change they report, and are delivered apart from it."""

from .tx import Tx


def announce(
    tx: Tx, agent: str, kind: str, *, run_id: str | None = None, cause: str | None = None, detail: str | None = None
) -> None:
    """Queue a message for each subscriber. `kind` is a run's last status, `quiet`, `waiting` or `problem`."""
    if tx.run(
        """INSERT INTO outbox (target, agent, kind, run_id, cause, detail, created_at, due_at, status)
        SELECT target, :agent, :kind, :run_id, :cause, :detail, :now, :now, 'pending'
        FROM subscriptions WHERE agent IN (:name, '*') AND kind = :wanted GROUP BY target""",
        agent=agent,
        name=agent,
        kind=kind,
        wanted=kind,
        run_id=run_id,
        cause=cause,
        detail=detail,
        now=tx.now,
    ):
        tx.signal("outbox")
