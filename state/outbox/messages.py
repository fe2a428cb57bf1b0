"""Who subscribes to which messages, and the attempts to deliver each one."""

from collections.abc import Collection
from typing import Any

from ..db.transaction import Row, Tx

EVERY_AGENT = "*"
AFTER = "after:"


def subscriptions(tx: Tx) -> set[tuple[str, str, str]]:
    return {tuple(row) for row in tx.rows("SELECT agent, kind, target FROM subscriptions")}


def subscribe(tx: Tx, added: Collection[tuple[str, str, str]], removed: Collection[tuple[str, str, str]]) -> None:
    """Change subscriptions, each an agent, a kind and a target."""

    def rows(changed: Collection[tuple[str, str, str]]) -> list[dict[str, Any]]:
        return [{"agent": agent, "kind": kind, "target": target} for agent, kind, target in sorted(changed)]

    tx.run_many("DELETE FROM subscriptions WHERE agent = :agent AND kind = :kind AND target = :target", rows(removed))
    tx.run_many(
        "INSERT INTO subscriptions (agent, kind, target) VALUES (:agent, :kind, :target) ON CONFLICT DO NOTHING",
        rows(added),
    )
    if removed:
        tx.run(
            """DELETE FROM alarms WHERE NOT EXISTS (SELECT 1 FROM subscriptions s
            WHERE (s.agent IN (alarms.agent, '*') OR alarms.agent = '*')
            AND s.kind = alarms.kind AND s.target = alarms.target)"""
        )


def schedule(tx: Tx) -> dict[str, float]:
    """When each target's next message is due. One index probe a target, however many messages wait."""
    due: dict[str, float] = {}
    sql = "SELECT target, due_at FROM outbox WHERE due_at IS NOT NULL AND target > :t ORDER BY target, due_at LIMIT 1"
    while row := tx.first(sql, t=next(reversed(due), "")):
        due[row.target] = row.due_at
    return due


def next_due(tx: Tx, target: str) -> float | None:
    return tx.value("SELECT MIN(due_at) FROM outbox WHERE target = :target AND due_at IS NOT NULL", target=target)


def hasten(tx: Tx) -> None:
    """At a start, try failed messages again. On SQLite no other sender is alive, so leases are void too."""
    waiting = "status = 'pending'" if tx.postgres else "status IN ('pending', 'sending')"
    tx.run(f"UPDATE outbox SET due_at = :now WHERE due_at > :now AND {waiting}", now=tx.now)


def claim(tx: Tx, target: str, lease: float) -> Row | None:
    """The target's next due message, which no other node takes during the lease."""
    return tx.first(
        f"""UPDATE outbox SET status = 'sending', due_at = :until, attempts = attempts + 1 WHERE number = (
        SELECT number FROM outbox WHERE target = :target AND due_at <= :now ORDER BY due_at, number
        LIMIT 1 {tx.skip_locked}) RETURNING *""",
        target=target,
        now=tx.now,
        until=tx.now + lease,
    )


def settle(tx: Tx, message: Row, status: str, error: str | None = None, retry_in: float | None = None) -> None:
    """Record an attempt's outcome, unless another node has taken the message over."""
    tx.run(
        f"""UPDATE outbox SET status = :status, error = :error, due_at = :due_at {"" if error else ", run = NULL"}
        WHERE number = :number AND attempts = :attempts""",
        number=message.number,
        attempts=message.attempts,
        status=status,
        error=error,
        due_at=None if retry_in is None else tx.now + retry_in,
    )
