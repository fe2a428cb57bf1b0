"""Which of an agent's runs go next. Begun work goes before new work."""

from collections.abc import Iterator
from typing import NamedTuple

from ..db.transaction import Tx
from ..rows import RunRow
from ..types import Priority, RunStatus, WaitReason
from . import journal, ledger
from .entries import WaitEntry

# A queued run that has been ready for this long, while its agent works on nothing, is held up by something else.
CLAIM_TIME = 5.0
_COLUMNS = "SELECT number, ready_at, cuts, priority FROM runs WHERE agent = :agent"


class Candidate(NamedTuple):
    number: int
    ready_at: float
    cuts: int
    priority: Priority


def candidates(tx: Tx, agent: str, limit: int) -> list[Candidate]:
    """Return the first runs in line: those that are ready by priority and then age, and after them the others."""
    return _in_order(tx, _first_in_line(tx, agent, limit, "true"))[:limit]


def exclusive_candidates(tx: Tx, agent: str, max_open: int) -> list[Candidate]:
    """Like `candidates`, for an agent that may have only so many open runs, waiting or not."""
    opened = tx.fetch_all(Candidate, f"{_COLUMNS} AND open", agent=agent)
    vacant = max_open - len(opened)
    unopened = _in_order(tx, _first_in_line(tx, agent, vacant, "NOT open"))[:vacant] if vacant > 0 else []
    return _in_order(tx, [run for run in opened if run.ready_at is not None] + unopened)


def _first_in_line(tx: Tx, agent: str, limit: int, condition: str) -> list[Candidate]:
    """Each part reads the start of one range of an index, so the length of the queue does not matter."""
    parts = [
        f"priority > 0 AND priority = {Priority.BEGUN} AND ready_at <= :now",
        f"priority > 0 AND priority = {Priority.SUBAGENT} AND ready_at <= :now",
        "true",
    ]
    sql = " UNION ".join(
        f"""SELECT * FROM ({_COLUMNS} AND {condition} AND {part} AND ready_at IS NOT NULL
        ORDER BY ready_at, number LIMIT :limit) AS part"""
        for part in parts
    )
    return tx.fetch_all(Candidate, sql, agent=agent, limit=limit, now=tx.now)


def _in_order(tx: Tx, found: list[Candidate]) -> list[Candidate]:
    return sorted(found, key=lambda run: (-run.priority if run.ready_at <= tx.now else 1, run.ready_at, run.number))


def slots_kept_for_subagents(tx: Tx, agent: str) -> int:
    """Count the agent's runs that wait for sub-agents which are getting on.

    Each keeps the agent from beginning another run. Otherwise a backlog would begin all its runs, and spend the day's
    money, before their sub-agents had finished one. A run gives its slot up when its sub-agents wait for a person or a
    time, or cannot be claimed.
    """
    kept = 0
    for run_id in tx.column("SELECT id FROM runs WHERE agent = :agent AND keeps_slot", agent=agent):
        active = [run for run in _working_descendants(tx, run_id) if _is_active(tx, run)]
        if not active:
            tx.execute("UPDATE runs SET keeps_slot = false WHERE id = :id", id=run_id)
        # While the agent's own day is spent, its new runs may as well go and wait for the next one.
        kept += not all(_waits_for_day_of(tx, run, agent) for run in active)
    return kept


def _working_descendants(tx: Tx, run_id: str) -> Iterator[RunRow]:
    """Yield the runs below this one that do not themselves wait for a sub-agent."""
    for child in tx.fetch_all(RunRow, "SELECT * FROM runs WHERE parent = :id AND ended_at IS NULL", id=run_id):
        if child.reason == WaitReason.SUBAGENT:
            yield from _working_descendants(tx, child.id)
        else:
            yield child


def _is_active(tx: Tx, run: RunRow) -> bool:
    if run.status == RunStatus.WAITING:
        return run.reason in (WaitReason.PROVIDER, WaitReason.BUDGET)
    if run.status == RunStatus.RUNNING or (run.ready_at or 0) > tx.now - CLAIM_TIME:
        return True
    return bool(
        tx.value(
            """SELECT 1 FROM agents WHERE name = :agent AND NOT paused
            AND (EXISTS (SELECT 1 FROM runs WHERE status = 'running' AND agent = :agent)
            OR EXISTS (SELECT 1 FROM runs WHERE agent = :agent AND keeps_slot))""",
            agent=run.agent,
        )
    )


def _waits_for_day_of(tx: Tx, run: RunRow, agent: str) -> bool:
    if run.reason != WaitReason.BUDGET or (run.ready_at or 0) <= tx.now:
        return False
    wait = journal.latest(tx, run, WaitEntry)
    return wait is not None and wait.spent_scope in (ledger.HOME, agent)
