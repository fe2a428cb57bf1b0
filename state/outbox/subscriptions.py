"""Which targets get which messages."""

from collections.abc import Collection
from typing import NamedTuple

from ..db.transaction import Tx
from ..types import MessageKind

EVERY_AGENT = "*"


class Subscription(NamedTuple):
    agent: str
    """The agent that the messages are about, or `EVERY_AGENT`."""
    kind: MessageKind
    target: str
    subject: str | None = None


def stored(tx: Tx) -> set[Subscription]:
    return set(tx.fetch_all(Subscription, "SELECT agent, kind, target, subject FROM subscriptions"))


def update(tx: Tx, added: Collection[Subscription], removed: Collection[Subscription]) -> None:
    """Add and remove subscriptions. The alarms that no subscription needs any more are removed too."""

    def values(subscriptions: Collection[Subscription]) -> list[dict[str, str | None]]:
        return [Subscription(*each)._asdict() for each in sorted(subscriptions, key=lambda each: each[:3])]

    tx.execute_many(
        "DELETE FROM subscriptions WHERE agent = :agent AND kind = :kind AND target = :target", values(removed)
    )
    tx.execute_many(
        """INSERT INTO subscriptions (agent, kind, target, subject) VALUES (:agent, :kind, :target, :subject)
        ON CONFLICT (agent, kind, target) DO UPDATE SET subject = excluded.subject""",
        values(added),
    )
    if removed:
        tx.execute(
            """DELETE FROM alarms WHERE NOT EXISTS (SELECT 1 FROM subscriptions s
            WHERE (s.agent IN (alarms.agent, '*') OR alarms.agent = '*')
            AND s.kind = alarms.kind AND s.target = alarms.target)"""
        )
