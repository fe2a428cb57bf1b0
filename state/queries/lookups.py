"""The queries behind the reports. Each is bounded by an index, so that none slows down as history grows."""

from typing import NamedTuple

from ..db.row_factory import row_factory
from ..db.transaction import Tx
from ..queue.entries import ReplyEntry
from ..rows import AgentRow, MessageRow, RunRow
from ..types import ENDED, NEEDS_OWNER, NOT_ENDED, Fate, MessageStatus, RunStatus, sql_list

_UNSENT = sql_list([MessageStatus.PENDING, MessageStatus.SENDING, MessageStatus.GIVEN_UP])


class EventHeader(NamedTuple):
    """An event without its data and its file, which can be large."""

    number: int
    id: str
    agent: str
    trigger: str
    kind: str
    at: float
    fate: Fate
    reason: str | None
    run_id: str | None


class RunningRun(NamedTuple):
    id: str
    agent: str
    node: str


class SpendTotals(NamedTuple):
    """One scope's spend on one day, summed over the nodes. The `own_` fields leave out what sub-agents spent."""

    day: str
    scope: str
    tokens: int
    nanos: int
    own_tokens: int
    own_nanos: int
    presumed_tokens: int
    presumed_nanos: int
    own_presumed_tokens: int
    own_presumed_nanos: int


_EVENT_COLUMNS = ", ".join(EventHeader._fields)


def _where(before: int | None, **equal: str | None) -> str:
    conditions = [f"{column} = :{column}" for column, value in equal.items() if value is not None]
    if before is not None:
        conditions.append("number < :before")
    return " AND ".join(conditions) or "true"


def runs(
    tx: Tx, limit: int, before: int | None = None, agent: str | None = None, status: RunStatus | None = None
) -> list[RunRow]:
    condition = _where(before, agent=agent, status=status)
    if agent is None and status in ENDED:
        condition += " AND ended_at IS NOT NULL"  # Lets the planner use `runs_by_outcome`, which needs no sorting.
    # The inner query is answered from an index alone.
    return tx.fetch_all(
        RunRow,
        f"""SELECT * FROM runs WHERE number IN
        (SELECT number FROM runs WHERE {condition} ORDER BY number DESC LIMIT :limit)
        ORDER BY number DESC""",
        limit=limit,
        before=before,
        agent=agent,
        status=status,
    )


def run_id(tx: Tx, number: int) -> str | None:
    return tx.value("SELECT id FROM runs WHERE number = :number", number=number)


def run_ids_with_prefix(tx: Tx, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM runs WHERE id >= :low AND id < :high ORDER BY id LIMIT :limit"
    # Ids are hexadecimal, so "g" sorts after every character that can follow the prefix.
    return tx.column(sql, low=prefix, high=prefix + "g", limit=limit)


def children(tx: Tx, run_id: str) -> list[RunRow]:
    return tx.fetch_all(RunRow, "SELECT * FROM runs WHERE parent = :id ORDER BY number", id=run_id)


def reply_positions(tx: Tx, run: int) -> list[int]:
    sql = "SELECT position FROM journal WHERE run = :run AND kind = :kind ORDER BY position"
    return tx.column(sql, run=run, kind=ReplyEntry.kind)


def runs_needing_owner(tx: Tx, limit: int) -> list[RunRow]:
    sql = f"SELECT * FROM runs WHERE reason IN {sql_list(NEEDS_OWNER)} AND ended_at IS NULL ORDER BY number DESC"
    return tx.fetch_all(RunRow, f"{sql} LIMIT :limit", limit=limit)


def top_level_run_ids(tx: Tx, status: RunStatus, agent: str | None) -> dict[int, str]:
    """Return, by run number, the ids of the matching runs that no other run started as a sub-agent."""
    sql = f"SELECT number, id FROM runs WHERE {_where(None, status=status, agent=agent)} AND parent IS NULL"
    return dict(tx.rows(sql, status=status, agent=agent))


def unfinished_run_ids(tx: Tx, status: RunStatus | None, agent: str | None) -> dict[int, str]:
    """Return, by run number, the ids of the matching runs that have not ended."""
    sql = f"SELECT number, id FROM runs WHERE {_where(None, status=status, agent=agent)} AND ended_at IS NULL"
    return dict(tx.rows(sql, status=status, agent=agent))


def unfinished_counts(tx: Tx, agent: str | None = None) -> dict[RunStatus, int]:
    return {
        status: tx.value(
            f"SELECT COUNT(*) FROM runs WHERE {_where(None, status=status, agent=agent)}", status=status, agent=agent
        )
        for status in NOT_ENDED
    }


def oldest_runs(tx: Tx, agent: str, status: RunStatus, limit: int) -> list[RunRow]:
    sql = "SELECT * FROM runs WHERE status = :status AND agent = :agent ORDER BY number LIMIT :limit"
    return tx.fetch_all(RunRow, sql, status=status, agent=agent, limit=limit)


def any_open_run(tx: Tx, agent: str) -> RunRow | None:
    """Return one of the agent's runs that has begun and not ended."""
    return tx.fetch_one(RunRow, "SELECT * FROM runs WHERE agent = :agent AND open LIMIT 1", agent=agent)


def running_runs(tx: Tx) -> list[RunningRun]:
    sql = f"SELECT id, agent, node FROM runs WHERE status = '{RunStatus.RUNNING}' ORDER BY number"
    return tx.fetch_all(RunningRun, sql)


def thread_head(tx: Tx, agent: str, thread: str) -> str | None:
    """Return the id of the run whose turn it is in the thread."""
    return tx.value("SELECT head FROM threads WHERE agent = :agent AND key = :thread", agent=agent, thread=thread)


def events(tx: Tx, limit: int, before: int | None = None, agent: str | None = None) -> list[EventHeader]:
    sql = f"SELECT {_EVENT_COLUMNS} FROM events WHERE {_where(before, agent=agent)} ORDER BY number DESC LIMIT :limit"
    return tx.fetch_all(EventHeader, sql, limit=limit, before=before, agent=agent)


def events_of_run(tx: Tx, run_id: str, limit: int) -> list[EventHeader]:
    sql = f"SELECT {_EVENT_COLUMNS} FROM events WHERE run_id = :id ORDER BY number LIMIT :limit"
    return tx.fetch_all(EventHeader, sql, id=run_id, limit=limit)


def event(tx: Tx, number: int) -> tuple[EventHeader, str] | None:
    """Return the event with its data as JSON."""
    row = tx.first(f"SELECT {_EVENT_COLUMNS}, data FROM events WHERE number = :number", number=number)
    return (row_factory(EventHeader, EventHeader._fields)(row[:-1]), row[-1]) if row else None


def agent(tx: Tx, name: str) -> AgentRow | None:
    return tx.fetch_one(AgentRow, "SELECT * FROM agents WHERE name = :name", name=name)


def runs_keeping_slots(tx: Tx, agent: str) -> list[RunRow]:
    sql = "SELECT * FROM runs WHERE agent = :agent AND keeps_slot ORDER BY number LIMIT 64"
    return tx.fetch_all(RunRow, sql, agent=agent)


def paused_agents(tx: Tx) -> set[str]:
    return set(tx.column("SELECT name FROM agents WHERE paused"))


def spend(tx: Tx, days: list[str], scope: str | None = None) -> list[SpendTotals]:
    sql = f"""SELECT day, scope, CAST(SUM(tokens) AS BIGINT) AS tokens, CAST(SUM(nanos) AS BIGINT) AS nanos,
        CAST(SUM(tokens - delegated_tokens) AS BIGINT) AS own_tokens,
        CAST(SUM(nanos - delegated_nanos) AS BIGINT) AS own_nanos,
        CAST(SUM(presumed_tokens) AS BIGINT) AS presumed_tokens, CAST(SUM(presumed_nanos) AS BIGINT) AS presumed_nanos,
        CAST(SUM(presumed_tokens - delegated_presumed_tokens) AS BIGINT) AS own_presumed_tokens,
        CAST(SUM(presumed_nanos - delegated_presumed_nanos) AS BIGINT) AS own_presumed_nanos
        FROM spend WHERE {_where(None, day="", scope=scope)} GROUP BY day, scope"""
    return [row for day in days for row in tx.fetch_all(SpendTotals, sql, day=day, scope=scope)]


def undelivered_messages(tx: Tx, agent: str | None, limit: int) -> list[MessageRow]:
    """Return the messages that failed at least once and have not been sent since."""
    return tx.fetch_all(
        MessageRow,
        f"""SELECT * FROM outbox WHERE error IS NOT NULL AND status IN {_UNSENT}
        AND {_where(None, agent=agent)} ORDER BY number DESC LIMIT :limit""",
        agent=agent,
        limit=limit,
    )
