"""When an agent's recent tool calls ran, which tells whether a file may be the agent's own work."""

from collections.abc import Iterator
from typing import NamedTuple

from ..common.text import decode
from ..db.transaction import Tx
from ..queue import journal
from ..rows import RunRow

MAX_RUNS = 50
MAX_ENTRIES = 100


class RecentCall(NamedTuple):
    tool: str
    arguments: str
    began: float
    ended: float
    depth: int
    """The depth of the call's run."""
    woken_by: str | None
    """The path of the file that woke the call's run."""


def since(tx: Tx, agent: str, moment: float) -> list[RecentCall]:
    newest = "AND agent = :agent ORDER BY number DESC LIMIT :limit"
    conditions = (
        f"status = 'running' {newest}",
        f"status = 'waiting' {newest}",
        # The empty string keeps the planner from walking the agent's whole history.
        "ended_at >= :moment AND agent || '' = :agent ORDER BY ended_at LIMIT :limit",
    )
    found = {
        run.id: run
        for where in conditions
        for run in tx.fetch_all(RunRow, f"SELECT * FROM runs WHERE {where}", agent=agent, moment=moment, limit=MAX_RUNS)
    }
    return [call for run in found.values() for call in _calls(tx, run, moment)]


def _calls(tx: Tx, run: RunRow, moment: float) -> Iterator[RecentCall]:
    timed = journal.timed_calls(tx, run, since=moment, last_entries=MAX_ENTRIES)
    sql = "SELECT data FROM events WHERE run_id = :id AND kind = 'watch' LIMIT 1"
    event = tx.value(sql, id=run.id) if timed else None
    for call, began, ended in timed:
        yield RecentCall(call.name, call.arguments, began, ended, run.depth, decode(event)["path"] if event else None)


def only_caused(tx: Tx, agent: str, count: int) -> bool:
    """Whether each of the agent's last `count` runs was caused by another run, and none by an outside event."""
    sql = "SELECT depth FROM runs WHERE agent = :agent ORDER BY number DESC LIMIT :count"
    return all(tx.column(sql, agent=agent, count=count))
