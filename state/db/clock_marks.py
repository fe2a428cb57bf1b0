"""Notices long gaps between the times at which daemons ran. A gap is downtime, or a clock that is ahead."""

from .transaction import Tx

MIN_LEAP = 2 * 3600
"""A running daemon leaves a mark at least every hour."""
DOUBT_LASTS = 86400
WARNING_SHOWN_FOR = 3600


def mark(tx: Tx, warning: str | None = None) -> float:
    """Record that a daemon is running. Return the present time without the gaps that have ended in the last day."""
    last = tx.value("SELECT MAX(at) FROM clock_marks")
    leap = tx.now - last if last is not None and tx.now - last > MIN_LEAP else 0
    sql = "DELETE FROM clock_marks WHERE (leap = 0 AND warning IS NULL) OR at <= :settled"
    tx.execute(sql, settled=tx.now - DOUBT_LASTS)
    sql = "INSERT INTO clock_marks (at, leap, warning) VALUES (:now, :leap, :warning)"
    tx.execute(sql, now=tx.now, leap=leap, warning=warning)
    return tx.now - tx.value("SELECT SUM(leap) FROM clock_marks")


def recent_warning(tx: Tx) -> list[str]:
    """Return what the owner was last told about the clock, if that was within the hour."""
    sql = "SELECT warning FROM clock_marks WHERE warning IS NOT NULL AND at > :since ORDER BY number DESC LIMIT 1"
    return tx.column(sql, since=tx.now - WARNING_SHOWN_FOR)


def latest_time(tx: Tx) -> float:
    """Return the latest time that any process has stored."""
    sql = "SELECT MAX(at) FROM (SELECT at FROM receipts UNION ALL SELECT at FROM clock_marks) AS times"
    return tx.value(sql) or 0


def set_back(tx: Tx) -> bool:
    """Forget the times that now lie ahead. Return whether the clock has gone back into a gap, and so was wrong."""
    sql = "SELECT 1 FROM clock_marks WHERE leap > 0 AND at > :now AND at - leap <= :now"
    was_ahead = bool(tx.value(sql, now=tx.now))
    tx.execute("UPDATE clock_marks SET at = :now, leap = 0 WHERE at > :now", now=tx.now)
    tx.execute(
        f"UPDATE receipts SET at = :now WHERE writer IN (SELECT writer FROM receipts WHERE at > :now {tx.skip_locked})",
        now=tx.now,
    )
    return was_ahead
