"""Which agents the nodes have, and which runs are stranded because no node works on their agent."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..outbox import alerts
from ..types import MessageKind

FORGET_NODES_AFTER = 7 * 86400
_LIVE = "node IN (SELECT id FROM nodes WHERE expires_at > :now)"


class Backlog(NamedTuple):
    runs: int
    """How many of an agent's runs are queued or waiting."""
    callers: list[str]
    """The agents whose runs wait for one of them."""


def publish(tx: Tx, node: str, home: str, enabled: Collection[str], present: Collection[str]) -> None:
    """Record the node's agents. It takes over what the home's earlier nodes knew."""
    known = known_to_home(tx, home) | set(present)
    tx.execute(
        f"DELETE FROM node_agents WHERE node = :node OR (NOT {_LIVE} AND at < :cutoff)",
        node=node,
        now=tx.now,
        cutoff=tx.now - FORGET_NODES_AFTER,
    )
    tx.execute(
        """INSERT INTO node_agents (node, home, enabled, present, known, at)
        VALUES (:node, :home, :enabled, :present, :known, :now)""",
        node=node,
        home=home,
        enabled=encode(sorted(enabled)),
        present=encode(sorted(present)),
        known=encode(sorted(known)),
        now=tx.now,
    )


def is_published(tx: Tx, node: str) -> bool:
    return bool(tx.value("SELECT 1 FROM node_agents WHERE node = :node", node=node))


def known_to_home(tx: Tx, home: str) -> set[str]:
    """Return the agents that have or had a file in a home with this path."""
    return _union(tx.column("SELECT DISTINCT known FROM node_agents WHERE home = :home", home=home))


def on_live_nodes(tx: Tx, which: Literal["enabled", "present"], other_than: str = "") -> set[str]:
    sql = f"SELECT DISTINCT {which} FROM node_agents WHERE {_LIVE} AND node != :node"
    return _union(tx.column(sql, now=tx.now, node=other_than))


def _union(lists: list[str]) -> set[str]:
    return {name for names in lists for name in decode(names)}


def agents_with_runs(tx: Tx) -> list[str]:
    """Return the agents that have runs which have not ended. It costs one index probe for each."""
    return tx.column(
        """WITH RECURSIVE busy (agent) AS (
            SELECT MIN(agent) FROM runs WHERE ended_at IS NULL
            UNION ALL SELECT (SELECT MIN(agent) FROM runs WHERE ended_at IS NULL AND agent > busy.agent)
            FROM busy WHERE busy.agent IS NOT NULL
        ) SELECT agent FROM busy WHERE agent IS NOT NULL"""
    )


def backlog(tx: Tx, agent: str) -> Backlog:
    idle = "runs.status IN ('queued', 'waiting') AND runs.agent = :agent"
    callers = f"SELECT DISTINCT callers.agent FROM runs JOIN runs callers ON callers.id = runs.parent WHERE {idle}"
    count = tx.value(f"SELECT COUNT(*) FROM runs WHERE {idle}", agent=agent)
    return Backlog(count, sorted(set(tx.column(callers, agent=agent)) - {agent}))


def reported(tx: Tx) -> set[str]:
    return set(tx.column("SELECT name FROM agents WHERE reported_stranded"))


def report(tx: Tx, agent: str, callers: list[str], detail: str) -> None:
    """Notify the agent's subscribers and its callers', unless some node has already done so."""
    tx.execute("INSERT INTO agents (name) VALUES (:agent) ON CONFLICT DO NOTHING", agent=agent)
    if tx.execute(
        "UPDATE agents SET reported_stranded = true WHERE name = :agent AND NOT reported_stranded", agent=agent
    ):
        told: set[str] = set()
        for name in (agent, *callers):
            alerts.announce(tx, name, MessageKind.PROBLEM, cause="stranded", detail=detail, skip=told)
            sql = "SELECT target FROM subscriptions WHERE agent IN (:agent, '*') AND kind = :kind"
            told.update(tx.column(sql, agent=name, kind=MessageKind.PROBLEM))


def clear_reports(tx: Tx, agents: Collection[str]) -> None:
    tx.execute_many("UPDATE agents SET reported_stranded = false WHERE name = :name", [{"name": n} for n in agents])
