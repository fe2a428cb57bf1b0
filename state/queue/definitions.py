"""Agent files as they last loaded, so that a broken edit disarms nothing, even across a restart."""

from ..db.transaction import Tx
from ..outbox import alerts
from ..rows import AgentRow
from ..types import MessageKind, Topic


def stored(tx: Tx) -> dict[str, AgentRow]:
    return {row.name: row for row in tx.fetch_all(AgentRow, "SELECT * FROM agents")}


def save(tx: Tx, agent: str, source: str | None, problem: str | None) -> None:
    """Record an agent's last good source (None once its file is gone), and tell the owner of a new problem."""
    known = tx.value("SELECT problem FROM agents WHERE name = :agent", agent=agent)
    tx.execute(
        """INSERT INTO agents (name, source, problem) VALUES (:agent, :source, :problem)
        ON CONFLICT (name) DO UPDATE SET source = excluded.source, problem = excluded.problem,
        removed_source = CASE WHEN excluded.source IS NULL THEN COALESCE(agents.source, agents.removed_source) END""",
        agent=agent,
        source=source,
        problem=problem,
    )
    if problem and problem != known:
        alerts.announce(tx, agent, MessageKind.PROBLEM, cause="definition", detail=problem)


def reconsider_budgets(tx: Tx) -> None:
    """Let runs that wait for a daily limit try again, since the limits may have been raised."""
    sql = "UPDATE runs SET ready_at = :now WHERE status = 'waiting' AND reason = 'budget' RETURNING agent"
    for agent in set(tx.column(sql, now=tx.now)):
        tx.signal(Topic.READY, agent, tx.now)
