"""When an agent's recent tool calls ran, which tells whether a file may be its own work."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..common.text import decode
from ..db.transaction import Row, Tx
from ..queue import journal

MAX_RUNS = 50
MAX_ENTRIES = 100


class RecentCall(NamedTuple):
    tool: str
    arguments: str
    began: float
    ended: float
    depth: int
    """Of its run."""
    woken_by: str | None
    """The path of the file that woke its run."""


def since(tx: Tx, agent: str, moment: float) -> list[RecentCall]:
    columns = "SELECT number, id, depth, length, status FROM runs"
    newest = "AND agent = :agent ORDER BY number DESC LIMIT :most"
    queries = (
        f"{columns} WHERE status = 'running' {newest}",
        f"{columns} WHERE status = 'waiting' {newest}",
        # The empty string keeps the planner from walking the agent's whole history.
        f"{columns} WHERE ended_at >= :moment AND agent || '' = :agent ORDER BY ended_at LIMIT :most",
    )
    found = {run.id: run for sql in queries for run in tx.rows(sql, agent=agent, moment=moment, most=MAX_RUNS)}
    return [call for run in found.values() for call in _calls(tx, run, moment)]


def _calls(tx: Tx, run: Row, moment: float) -> Iterator[RecentCall]:
    entries = tx.rows(
        """SELECT at, kind, body FROM journal WHERE run = :run AND position >= :first
        AND (kind = 'result' AND at >= :moment OR kind = 'intent' AND position = :last)""",
        run=run.number,
        first=run.length - MAX_ENTRIES,
        last=run.length - 1,
        moment=moment,
    )
    sql = "SELECT data FROM events WHERE run_id = :id AND kind = 'watch' LIMIT 1"
    event = tx.value(sql, id=run.id) if entries else None
    for entry in entries:
        body = decode(entry.body)
        position, _, index = body["call"].partition(".")
        reply = journal.read(tx, run.number, int(position), int(position) + 1)[0]
        if index.isdecimal() and (calls := reply.body.get("calls", [])[int(index) :]):
            _, tool, arguments = calls[0]
            span = (entry.at - body.get("ms", 0) / 1000, entry.at) if entry.kind == "result" else (entry.at, math.inf)
            yield RecentCall(tool, arguments, *span, run.depth, decode(event)["path"] if event else None)


def only_caused(tx: Tx, agent: str, count: int) -> bool:
    """Whether none of the agent's last runs came from outside."""
    sql = "SELECT depth FROM runs WHERE agent = :agent ORDER BY number DESC LIMIT :count"
    return all(run.depth for run in tx.rows(sql, agent=agent, count=count))
