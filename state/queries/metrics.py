"""Counts for monitoring. Those that only rise are taken from a mark on, so none reads the history."""

from typing import NamedTuple

from ..db.transaction import Row, Tx

# On PostgreSQL a row can commit after one that is newer, by as long as a transaction may stand open.
_COMMIT_LAG = 6.0


class Mark(NamedTuple):
    event: int
    ended_at: float


class Growth(NamedTuple):
    mark: Mark
    events: list[Row]
    runs: list[Row]


def present(tx: Tx) -> Mark:
    return Mark(
        tx.value("SELECT MAX(number) FROM events") or 0,
        tx.value("SELECT MAX(ended_at) FROM runs WHERE ended_at IS NOT NULL") or 0,
    )


def since(tx: Tx, mark: Mark) -> Growth:
    """The events that came and the runs that ended after the mark, and the mark to go on from."""
    settled = tx.now - _COMMIT_LAG if tx.postgres else float("inf")
    sql = "SELECT MAX(number) FROM events WHERE number > :mark AND at <= :settled"
    last_event = tx.value(sql, mark=mark.event, settled=settled) or mark.event
    events = tx.rows(
        """SELECT agent, fate, COUNT(*) AS count FROM events WHERE number > :mark AND number <= :last
        GROUP BY agent, fate""",
        mark=mark.event,
        last=last_event,
    )
    # `|| ''` keeps SQLite from choosing an index for the grouping over the one for the range.
    runs = tx.rows(
        """SELECT agent || '' AS agent, status || '' AS status, COUNT(*) AS count, CAST(SUM(steps) AS BIGINT) AS steps,
        SUM(seconds) AS seconds, MAX(ended_at) AS last FROM runs WHERE ended_at > :mark AND ended_at <= :settled
        GROUP BY 1, 2""",
        mark=mark.ended_at,
        settled=settled,
    )
    return Growth(Mark(last_event, max((row.last for row in runs), default=mark.ended_at)), events, runs)


def open_runs(tx: Tx) -> list[Row]:
    sql = "SELECT status, agent, COUNT(*) AS count FROM runs WHERE status IN ('queued', 'running', 'waiting')"
    return tx.rows(f"{sql} GROUP BY status, agent")


def waits(tx: Tx) -> dict[str, int]:
    return dict(tx.rows("SELECT reason, COUNT(*) FROM runs WHERE status = 'waiting' GROUP BY reason"))


def pending_messages(tx: Tx) -> int:
    return tx.value("SELECT COUNT(*) FROM outbox WHERE due_at IS NOT NULL")
