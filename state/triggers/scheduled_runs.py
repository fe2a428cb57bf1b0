"""Runs that threads schedule for themselves."""

from ..db.transaction import RefusedError, Row, Tx
from ..queue import inbox

MAX_PENDING = 100
# A thread gets this many wakes in any such span. Further ones are put off, not dropped.
MAX_FIRES, SPAN = 20, 600
BATCH = 25


def put(tx: Tx, agent: str, thread: str, key: str, at: float, prompt: str, depth: int) -> None:
    tx.run(
        """INSERT INTO wakes (agent, thread, key, at, prompt, depth)
        VALUES (:agent, :thread, :key, :at, :prompt, :depth)
        ON CONFLICT (agent, thread, key) WHERE NOT fired
        DO UPDATE SET at = excluded.at, prompt = excluded.prompt, depth = excluded.depth""",
        agent=agent,
        thread=thread,
        key=key,
        at=at,
        prompt=prompt,
        depth=depth,
    )
    tx.signal("wake", "", at)


def remove(tx: Tx, agent: str, thread: str | None, key: str) -> int:
    sql = f"DELETE FROM wakes WHERE agent = :agent {_in(thread)} AND key = :key AND NOT fired"
    return tx.run(sql, agent=agent, thread=thread, key=key)


def cancel(tx: Tx, agent: str, key: str, thread: str | None = None) -> int:
    """For the owner: cancel the key's wake in one thread or in all, and say how many there were."""
    if count := remove(tx, agent, thread, key):
        return count
    raise RefusedError(f"{agent} has no pending wake {key!r}" + (f" in thread {thread!r}" if thread else ""))


def pending(tx: Tx, agent: str, thread: str | None = None, limit: int = 1000) -> list[Row]:
    """`agent`, `thread`, `key`, `at` and `prompt`, soonest first."""
    return tx.rows(
        f"""SELECT agent, thread, key, at, prompt FROM wakes WHERE agent = :agent {_in(thread)} AND NOT fired
        ORDER BY at + 0, number LIMIT :limit""",
        agent=agent,
        thread=thread,
        limit=limit,
    )


def _in(thread: str | None) -> str:
    return "" if thread is None else "AND thread = :thread"


def soonest(tx: Tx) -> float | None:
    return tx.value("SELECT at FROM wakes WHERE fired = false ORDER BY at LIMIT 1")


def fire_due(tx: Tx) -> int:
    """Turn some due wakes into runs, and say how many were dealt with."""
    tx.run(
        f"""DELETE FROM wakes WHERE number IN
        (SELECT number FROM wakes WHERE fired = true AND at <= :old LIMIT :most {tx.skip_locked})""",
        old=tx.now - SPAN,
        most=2 * BATCH,
    )
    sql = f"SELECT * FROM wakes WHERE fired = false AND at <= :now ORDER BY at LIMIT :most {tx.skip_locked}"
    due = tx.rows(sql, now=tx.now, most=BATCH)
    for wake in due:
        _fire(tx, wake)
    return len(due)


def _fire(tx: Tx, wake: Row) -> None:
    sql = "SELECT at, fired FROM wakes WHERE agent = :agent AND thread = :thread"
    rows = tx.rows(sql, agent=wake.agent, thread=wake.thread)
    recent = [row.at for row in rows if row.fired and row.at + SPAN > tx.now]
    allowed = len(recent) < MAX_FIRES
    sql = "UPDATE wakes SET fired = :fired, at = :at WHERE number = :number"
    tx.run(sql, number=wake.number, fired=allowed, at=tx.now if allowed else min(recent) + SPAN)
    if allowed:
        data = inbox.event_data("schedule", "schedule", wake.at, body={"key": wake.key, "prompt": wake.prompt})
        options = {"prompt": f"You scheduled this wake yourself, under the key {wake.key!r}. {wake.prompt}".strip()}
        arrival = inbox.Arrival(wake.agent, "schedule", data, thread=wake.thread, depth=wake.depth, options=options)
        inbox.accept(tx, arrival)
