"""Runs that an agent schedules for itself with the `schedule` tool. Commands and messages call them wakes."""

from ..db.transaction import RefusedError, Tx
from ..queue import inbox
from ..queue.options import RunOptions
from ..rows import ScheduledRunRow
from ..types import Topic

MAX_PENDING = 100
# The rate limit of one thread. Runs beyond it are postponed, not dropped.
MAX_FIRES, RATE_WINDOW = 20, 600
BATCH = 25


def put(tx: Tx, agent: str, thread: str, key: str, at: float, prompt: str, depth: int, is_delay: bool = False) -> None:
    """Schedule a run, replacing the thread's pending one with the same key. `is_delay` says how `at` was given."""
    tx.execute(
        """INSERT INTO wakes (agent, thread, key, at, prompt, depth, made_at)
        VALUES (:agent, :thread, :key, :at, :prompt, :depth, :made_at)
        ON CONFLICT (agent, thread, key) WHERE NOT fired
        DO UPDATE SET at = excluded.at, prompt = excluded.prompt, depth = excluded.depth, made_at = excluded.made_at""",
        agent=agent,
        thread=thread,
        key=key,
        at=at,
        prompt=prompt,
        depth=depth,
        made_at=tx.now if is_delay else None,
    )
    tx.signal(Topic.SCHEDULED_RUN, "", at)


def remove(tx: Tx, agent: str, thread: str | None, key: str) -> int:
    """Remove the pending runs with this key, in one thread or in all, and return how many there were."""
    sql = f"DELETE FROM wakes WHERE agent = :agent {_thread_condition(thread)} AND key = :key AND NOT fired"
    return tx.execute(sql, agent=agent, thread=thread, key=key)


def cancel(tx: Tx, agent: str, key: str, thread: str | None = None) -> int:
    """Do the same as `remove` for the owner, who is told if there is nothing to remove."""
    if count := remove(tx, agent, thread, key):
        return count
    raise RefusedError(f"{agent} has no pending wake {key!r}" + (f" in thread {thread!r}" if thread else ""))


def pending(tx: Tx, agent: str, thread: str | None = None, limit: int = 1000) -> list[ScheduledRunRow]:
    """Return the runs that have not fired yet, soonest first."""
    # `at + 0` keeps the planner from choosing the index by time, which spans all agents.
    return tx.fetch_all(
        ScheduledRunRow,
        f"""SELECT * FROM wakes WHERE agent = :agent {_thread_condition(thread)} AND NOT fired
        ORDER BY at + 0, number LIMIT :limit""",
        agent=agent,
        thread=thread,
        limit=limit,
    )


def _thread_condition(thread: str | None) -> str:
    return "" if thread is None else "AND thread = :thread"


def set_back(tx: Tx) -> None:
    """Let delays that began at a time which now lies ahead begin now."""
    tx.execute("UPDATE wakes SET at = at - made_at + :now, made_at = :now WHERE made_at > :now", now=tx.now)


def next_due(tx: Tx) -> float | None:
    return tx.value("SELECT at FROM wakes WHERE fired = false ORDER BY at LIMIT 1")


def fire_due(tx: Tx) -> int:
    """Queue or postpone up to `BATCH` runs that are due, and return how many that was."""
    tx.execute(
        f"""DELETE FROM wakes WHERE number IN
        (SELECT number FROM wakes WHERE fired = true AND at <= :cutoff LIMIT :limit {tx.skip_locked})""",
        cutoff=tx.now - RATE_WINDOW,
        limit=2 * BATCH,
    )
    sql = f"SELECT * FROM wakes WHERE fired = false AND at <= :now ORDER BY at LIMIT :limit {tx.skip_locked}"
    due = tx.fetch_all(ScheduledRunRow, sql, now=tx.now, limit=BATCH)
    for scheduled in due:
        _fire(tx, scheduled)
    return len(due)


def _fire(tx: Tx, scheduled: ScheduledRunRow) -> None:
    agent, thread, key, prompt = scheduled.agent, scheduled.thread, scheduled.key, scheduled.prompt
    rows = tx.rows("SELECT at, fired FROM wakes WHERE agent = :agent AND thread = :thread", agent=agent, thread=thread)
    recent_fires = [at for at, fired in rows if fired and at + RATE_WINDOW > tx.now]
    allowed = len(recent_fires) < MAX_FIRES
    sql = "UPDATE wakes SET fired = :fired, at = :at, made_at = :now WHERE number = :number"
    at = tx.now if allowed else min(recent_fires) + RATE_WINDOW
    tx.execute(sql, number=scheduled.number, fired=allowed, at=at, now=tx.now)
    if allowed:
        data = inbox.event_data("schedule", "schedule", scheduled.at, body={"key": key, "prompt": prompt})
        options = RunOptions(prompt=f"You scheduled this wake yourself, under the key {key!r}. {prompt}".strip())
        inbox.accept(tx, inbox.Arrival(agent, "schedule", data, thread=thread, depth=scheduled.depth, options=options))
