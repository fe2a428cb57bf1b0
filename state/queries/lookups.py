"""What reports read. Every query is bounded by an index, so that none slows down as history grows."""

from typing import Any

from ..db.transaction import Row, Tx

_NOT_ENDED = ("queued", "running", "waiting")
_EVENT_COLUMNS = "number, id, agent, trigger, kind, at, fate, reason, run_id"


def _where(before: int | None, **equal: str | None) -> str:
    conditions = [f"{column} = :{column}" for column, value in equal.items() if value is not None]
    if before is not None:
        conditions.append("number < :before")
    return " AND ".join(conditions) or "true"


def runs(
    tx: Tx, limit: int, before: int | None = None, agent: str | None = None, status: str | None = None
) -> list[Row]:
    wanted = _where(before, agent=agent, status=status)
    if agent is None and status not in (None, *_NOT_ENDED):
        wanted += " AND ended_at IS NOT NULL"  # Lets the planner take `runs_by_outcome`, which needs no sorting.
    # The inner query is answered from an index alone.
    return tx.rows(
        f"""SELECT * FROM runs WHERE number IN
        (SELECT number FROM runs WHERE {wanted} ORDER BY number DESC LIMIT :limit)
        ORDER BY number DESC""",
        limit=limit,
        before=before,
        agent=agent,
        status=status,
    )


def run_ids_starting(tx: Tx, prefix: str, limit: int) -> list[str]:
    """Ids are hexadecimal, so `g` sorts after all that may follow."""
    sql = "SELECT id FROM runs WHERE id >= :low AND id < :high ORDER BY id LIMIT :limit"
    return [row.id for row in tx.rows(sql, low=prefix, high=prefix + "g", limit=limit)]


def children(tx: Tx, run_id: str) -> list[Row]:
    return tx.rows("SELECT * FROM runs WHERE parent = :id ORDER BY number", id=run_id)


def reply_positions(tx: Tx, run: int) -> list[int]:
    sql = "SELECT position FROM journal WHERE run = :run AND kind = 'reply' ORDER BY position"
    return [row.position for row in tx.rows(sql, run=run)]


def needing_owner(tx: Tx, limit: int) -> list[Row]:
    sql = "SELECT * FROM runs WHERE reason IN ('approval', 'question') AND ended_at IS NULL ORDER BY number DESC"
    return tx.rows(f"{sql} LIMIT :limit", limit=limit)


def resumable(tx: Tx, status: str, agent: str | None) -> list[Row]:
    sql = f"SELECT number, id FROM runs WHERE {_where(None, status=status, agent=agent)} AND parent IS NULL"
    return tx.rows(sql, status=status, agent=agent)


def open_counts(tx: Tx, agent: str | None = None) -> dict[str, int]:
    return {
        status: tx.value(
            f"SELECT COUNT(*) FROM runs WHERE {_where(None, status=status, agent=agent)}", status=status, agent=agent
        )
        for status in _NOT_ENDED
    }


def oldest(tx: Tx, agent: str, status: str, limit: int) -> list[Row]:
    sql = "SELECT * FROM runs WHERE status = :status AND agent = :agent ORDER BY number LIMIT :limit"
    return tx.rows(sql, status=status, agent=agent, limit=limit)


def opened(tx: Tx, agent: str) -> Row | None:
    """One of the agent's runs that has begun and not ended."""
    return tx.first("SELECT * FROM runs WHERE agent = :agent AND open LIMIT 1", agent=agent)


def running(tx: Tx) -> list[Row]:
    return tx.rows("SELECT id, agent, node FROM runs WHERE status = 'running' ORDER BY number")


def head(tx: Tx, agent: str, thread: str) -> str | None:
    return tx.value("SELECT head FROM threads WHERE agent = :agent AND key = :thread", agent=agent, thread=thread)


def events(tx: Tx, limit: int, before: int | None = None, agent: str | None = None) -> list[Row]:
    sql = f"SELECT {_EVENT_COLUMNS} FROM events WHERE {_where(before, agent=agent)} ORDER BY number DESC LIMIT :limit"
    return tx.rows(sql, limit=limit, before=before, agent=agent)


def events_of_run(tx: Tx, run_id: str, limit: int) -> list[Row]:
    sql = f"SELECT {_EVENT_COLUMNS}, data FROM events WHERE run_id = :id ORDER BY number LIMIT :limit"
    return tx.rows(sql, id=run_id, limit=limit)


def event(tx: Tx, number: int) -> Row | None:
    return tx.first(f"SELECT {_EVENT_COLUMNS}, data FROM events WHERE number = :number", number=number)


def agent(tx: Tx, name: str) -> Row | None:
    return tx.first("SELECT * FROM agents WHERE name = :name", name=name)


def paused(tx: Tx) -> set[str]:
    return {row.name for row in tx.rows("SELECT name FROM agents WHERE paused")}


def spend(tx: Tx, days: list[str], scope: str | None = None) -> list[dict[str, Any]]:
    """For each of the days and each scope, summed over the nodes. `own` leaves out what sub-agents spent."""
    sql = f"""SELECT day, scope, CAST(SUM(tokens) AS BIGINT) AS tokens, CAST(SUM(nanos) AS BIGINT) AS nanos,
        CAST(SUM(tokens - delegated_tokens) AS BIGINT) AS own_tokens,
        CAST(SUM(nanos - delegated_nanos) AS BIGINT) AS own_nanos
        FROM spend WHERE {_where(None, day="", scope=scope)} GROUP BY day, scope"""
    return [row._asdict() for day in days for row in tx.rows(sql, day=day, scope=scope)]


def undelivered(tx: Tx, agent: str | None, limit: int) -> list[Row]:
    """Messages that failed at least once and have not gone out since."""
    return tx.rows(
        f"""SELECT * FROM outbox WHERE error IS NOT NULL AND status IN ('pending', 'sending', 'given up')
        AND {_where(None, agent=agent)} ORDER BY number DESC LIMIT :limit""",
        agent=agent,
        limit=limit,
    )
