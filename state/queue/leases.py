"""Which node works on which run. A claim lasts as long as its node keeps its lease."""

from dataclasses import dataclass
from typing import NamedTuple

from ..db.transaction import Tx
from ..rows import NodeRow, RunRow
from ..types import EndReason, Priority, RunStatus
from . import ordering, runs, threads
from .ordering import Candidate

LEASE = 10.0
"""The seconds that a lease lasts. `HEARTBEAT` in `scheduler/daemon/worker.py` must stay well below this."""


@dataclass(frozen=True, slots=True)
class Capacity:
    concurrency: int
    exclusive: bool = False
    """Whether waiting runs count against `concurrency` too, because they share one workspace."""


class Claimed(NamedTuple):
    runs: list[RunRow]
    again_at: float | None
    """When to look at this agent again, if no signal comes first."""


def is_suspect(run: RunRow | Candidate) -> bool:
    """Whether the run has crashed so often that one more crash fails it.

    A node works on one such run at a time, so that only the run that causes the crashes is failed.
    """
    return run.cuts >= runs.MAX_CRASHES - 1


def claim_all(tx: Tx, node: str, wanted: list[tuple[str, Capacity, int]], suspect_allowed: bool) -> list[Claimed]:
    claimed = []
    for agent, capacity, limit in wanted:
        claimed.append(claim(tx, node, agent, capacity, limit, suspect_allowed))
        suspect_allowed &= not any(map(is_suspect, claimed[-1].runs))
    return claimed


def claim(tx: Tx, node: str, agent: str, capacity: Capacity, limit: int, suspect_allowed: bool = True) -> Claimed:
    """Take up to `limit` of an agent's ready runs, in the order of `ordering.py`."""
    paused = tx.value(f"SELECT paused FROM agents WHERE name = :agent {tx.skip_locked}", agent=agent)
    if paused is None:  # Another node is claiming for this agent.
        return Claimed([], tx.now + 0.01)
    if paused:
        return Claimed([], None)
    free_slots = capacity.concurrency - tx.value(
        "SELECT COUNT(*) FROM runs WHERE status = 'running' AND agent = :agent", agent=agent
    )
    if free_slots <= 0:
        return Claimed([], None)
    limit = min(limit, free_slots)
    if capacity.exclusive:
        candidates, slots_for_new = ordering.exclusive_candidates(tx, agent, capacity.concurrency), free_slots
    else:
        candidates = ordering.candidates(tx, agent, limit + 1)
        has_new = any(run.priority < Priority.BEGUN and run.ready_at <= tx.now for run in candidates)
        slots_for_new = free_slots - (ordering.slots_kept_for_subagents(tx, agent) if has_new else 0)
    taken = []
    for candidate in candidates:
        if candidate.ready_at > tx.now or len(taken) == limit:
            return Claimed(taken, None if len(taken) == free_slots else candidate.ready_at)
        if candidate.priority < Priority.BEGUN and len(taken) >= slots_for_new:
            return Claimed(taken, tx.now + ordering.CLAIM_TIME)
        if is_suspect(candidate):
            if taken or not suspect_allowed:
                return Claimed(taken, tx.now + 0.2)
            return Claimed(_take(tx, node, candidate.number), tx.now)
        taken += _take(tx, node, candidate.number)
    return Claimed(taken, None if len(taken) == len(candidates) else tx.now + 0.01)


def _take(tx: Tx, node: str, number: int) -> list[RunRow]:
    return tx.fetch_all(
        RunRow,
        f"""UPDATE runs SET status = 'running', reason = NULL, detail = NULL, open = true, ready_at = NULL,
        awaited_models = NULL, not_before = :now, node = :node, epoch = epoch + 1,
        started_at = COALESCE(started_at, :now)
        WHERE number = (SELECT number FROM runs WHERE number = :number AND ready_at <= :now {tx.skip_locked})
        RETURNING *""",
        number=number,
        node=node,
        now=tx.now,
    )


def claim_one(tx: Tx, node: str, run_id: str, capacity: Capacity) -> list[RunRow]:
    """Take this run if it is ready, ahead of any that have not begun, for a command that works without a daemon."""
    run = runs.lock(tx, run_id)
    if not run or run.ended_at is not None:
        return []
    if run.awaited_models:  # No daemon is there to end the wait.
        tx.execute("UPDATE runs SET ready_at = not_before WHERE number = :number", number=run.number)
    if not run.open:
        opened = tx.value("SELECT COUNT(*) FROM runs WHERE agent = :agent AND open", agent=run.agent)
        if capacity.exclusive and opened >= capacity.concurrency:
            return []
        threads.reorder(tx, run.agent, run.thread, run.id)
    return _take(tx, node, run.number)


def ready_times(tx: Tx) -> list[tuple[str, float]]:
    """Return each agent that has work, with the time at which its first run is ready."""
    rows = tx.rows(
        """SELECT name, (SELECT MIN(ready_at) FROM runs WHERE agent = agents.name AND ready_at IS NOT NULL) AS at
        FROM agents WHERE NOT paused"""
    )
    return [(agent, at) for agent, at in rows if at is not None]


def held_by(tx: Tx, node: str) -> dict[str, int]:
    """Return the epoch of each run that the node still holds, by the run's id."""
    return dict(tx.rows("SELECT id, epoch FROM runs WHERE status = 'running' AND node = :node", node=node))


def _still_held(tx: Tx, run: RunRow) -> RunRow | None:
    current = runs.lock(tx, run.id)
    return current if current and current.epoch == run.epoch else None


def release(tx: Tx, run: RunRow, *, crashed: bool = False) -> None:
    if current := _still_held(tx, run):
        runs.interrupt(tx, current, crashed=crashed)


def fail(tx: Tx, run: RunRow, error: str) -> None:
    """Fail a run whose stretch broke down, so that it neither hangs nor breaks down again and again."""
    if current := _still_held(tx, run):
        runs.end(tx, current, runs.Ending(RunStatus.FAILED, EndReason.ERROR, error))


def renew(tx: Tx, node: str, duration: float = LEASE) -> None:
    tx.execute(
        """INSERT INTO nodes (id, started_at, expires_at) VALUES (:node, :now, :expires_at)
        ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at""",
        node=node,
        now=tx.now,
        expires_at=tx.now + duration,
    )


def leave(tx: Tx, node: str) -> None:
    """Release every run that the node still holds, and end its lease."""
    for run in tx.fetch_all(RunRow, "SELECT * FROM runs WHERE status = 'running' AND node = :node", node=node):
        release(tx, run)
    tx.execute("DELETE FROM nodes WHERE id = :node", node=node)


def live_nodes(tx: Tx) -> list[NodeRow]:
    return tx.fetch_all(NodeRow, "SELECT * FROM nodes WHERE expires_at > :now ORDER BY started_at", now=tx.now)


def recover(tx: Tx, *, all_others_dead: bool) -> int:
    """Requeue the runs of dead nodes. A caller that holds the home's lock knows that all other nodes are dead."""
    tx.execute(
        "DELETE FROM nodes WHERE expires_at <= :now OR :all_others_dead", now=tx.now, all_others_dead=all_others_dead
    )
    orphans = tx.fetch_all(RunRow, "SELECT * FROM runs WHERE status = 'running' AND node NOT IN (SELECT id FROM nodes)")
    for orphan in orphans:
        release(tx, orphan, crashed=True)
    return len(orphans)
