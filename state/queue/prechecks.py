"""What one run leaves for the next, beside notes: how it ended, and what its pre-check saw."""

from typing import Any

from ..common.text import decode, encode
from ..db.transaction import Row, Tx


def last_run(tx: Tx, agent: str, thread: str) -> dict[str, Any] | None:
    row = tx.first(
        "SELECT last, conversation FROM threads WHERE agent = :agent AND key = :key", agent=agent, key=thread
    )
    return decode(row.last) | {"conversation": row.conversation} if row and row.last else None


def last_check(tx: Tx, run: Row) -> tuple[str, str]:
    """The output of the pre-check of the trigger's last `done` run, and its cursor."""
    sql = "SELECT output, cursor FROM check_cursors WHERE agent = :agent AND trigger = :trigger"
    row = tx.first(sql, agent=run.agent, trigger=run.trigger)
    return (row.output, decode(row.cursor)) if row else ("", "")


def hold_cursor(tx: Tx, run: Row, cursor: str) -> None:
    # As JSON, since it may hold NUL.
    tx.run("UPDATE runs SET check_cursor = :cursor WHERE number = :number", number=run.number, cursor=encode(cursor))


def keep_check(tx: Tx, run: Row, output: str | None, checked_at: float) -> None:
    """Store the run's cursor, and the output unless it is None. A later check's, as before a resume, stands."""
    tx.run(
        """INSERT INTO check_cursors (agent, trigger, output, cursor, checked_at)
        SELECT agent, trigger, COALESCE(:output, ''), check_cursor, :checked_at FROM runs WHERE number = :number
        ON CONFLICT (agent, trigger) DO UPDATE SET output = COALESCE(:output, check_cursors.output),
        cursor = excluded.cursor, checked_at = excluded.checked_at
        WHERE check_cursors.checked_at <= excluded.checked_at""",
        number=run.number,
        output=output,
        checked_at=checked_at,
    )
    tx.run("UPDATE runs SET check_cursor = NULL WHERE number = :number", number=run.number)
