"""Counts for monitoring. Counters are read from a watermark onwards, so that no query reads the whole history."""

from typing import NamedTuple

from ..db.transaction import Tx
from ..types import NOT_ENDED, Fate, RunStatus, sql_list

# On PostgreSQL a row can commit later than a newer one, by as long as a transaction may stay open.
_COMMIT_LAG = 6.0


class Watermark(NamedTuple):
    """How far the counting has come: the number of the last event, and the latest end of a run."""

    event: int
    ended_at: float


class EventTotals(NamedTuple):
    agent: str
    fate: Fate
    events: int


class RunTotals(NamedTuple):
    agent: str
    status: RunStatus
    runs: int
    steps: int
    seconds: float
    last_ended_at: float


class Increments(NamedTuple):
    watermark: Watermark
    events: list[EventTotals]
    runs: list[RunTotals]


def current_watermark(tx: Tx) -> Watermark:
    return Watermark(
        tx.value("SELECT MAX(number) FROM events") or 0,
        tx.value("SELECT MAX(ended_at) FROM runs WHERE ended_at IS NOT NULL AND ended_at <= :now", now=tx.now) or 0,
    )


def increments_since(tx: Tx, mark: Watermark) -> Increments:
    """Count the events that arrived and the runs that ended after the watermark, and return the new watermark too."""
    settled = tx.now - _COMMIT_LAG if tx.postgres else tx.now
    # If the clock has gone back, the counting goes on from the new time.
    mark = mark._replace(ended_at=min(mark.ended_at, tx.now))
    sql = "SELECT MAX(number) FROM events WHERE number > :mark AND at <= :settled"
    last_event = tx.value(sql, mark=mark.event, settled=settled) or mark.event
    events = tx.fetch_all(
        EventTotals,
        """SELECT agent, fate, COUNT(*) AS count FROM events WHERE number > :mark AND number <= :last
        GROUP BY agent, fate""",
        mark=mark.event,
        last=last_event,
    )
    # `|| ''` keeps SQLite from choosing an index for the grouping over the one for the range.
    runs = tx.fetch_all(
        RunTotals,
        """SELECT agent || '' AS agent, status || '' AS status, COUNT(*) AS count, CAST(SUM(steps) AS BIGINT) AS steps,
        SUM(seconds) AS seconds, MAX(ended_at) AS last FROM runs WHERE ended_at > :mark AND ended_at <= :settled
        GROUP BY 1, 2""",
        mark=mark.ended_at,
        settled=settled,
    )
    last_end = max((row.last_ended_at for row in runs), default=mark.ended_at)
    return Increments(Watermark(last_event, last_end), events, runs)


def unfinished_by_agent_and_status(tx: Tx) -> dict[tuple[str, str], int]:
    sql = f"SELECT status, agent, COUNT(*) FROM runs WHERE status IN {sql_list(NOT_ENDED)} GROUP BY status, agent"
    return {(agent, status): count for status, agent, count in tx.rows(sql)}


def waiting_by_reason(tx: Tx) -> dict[str, int]:
    return dict(tx.rows(f"SELECT reason, COUNT(*) FROM runs WHERE status = '{RunStatus.WAITING}' GROUP BY reason"))


def pending_messages(tx: Tx) -> int:
    return tx.value("SELECT COUNT(*) FROM outbox WHERE due_at IS NOT NULL")
