"""Agent files as they last loaded, so that a broken edit disarms nothing, even across a restart."""

from ..db.transaction import Row, Tx
from ..outbox import alerts


def stored(tx: Tx) -> dict[str, Row]:
    return {row.name: row for row in tx.rows("SELECT * FROM agents")}


def save(tx: Tx, agent: str, source: str | None, problem: str | None) -> None:
    """Record an agent's last good source (None once its file is gone), and tell the owner of a new problem."""
    known = tx.value("SELECT problem FROM agents WHERE name = :agent", agent=agent)
    tx.run(
        """INSERT INTO agents (name, source, problem) VALUES (:agent, :source, :problem)
        ON CONFLICT (name) DO UPDATE SET source = excluded.source, problem = excluded.problem""",
        agent=agent,
        source=source,
        problem=problem,
    )
    if problem and problem != known:
        alerts.announce(tx, agent, "problem", cause="definition", detail=problem)


def reconsider_budgets(tx: Tx) -> None:
    """Let runs that wait for a daily limit try again, since the limits may have been raised."""
    sql = "UPDATE runs SET ready_at = :now WHERE status = 'waiting' AND reason = 'budget' RETURNING agent"
    for agent in {row.agent for row in tx.rows(sql, now=tx.now)}:
        tx.signal("ready", agent, tx.now)
