"""What one run leaves for the next, beside notes: how it ended, and what its pre-check saw."""

from typing import Any

from .text import decode, encode
from .tx import Row, Tx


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


def keep_check(tx: Tx, run: Row, output: str | None, cursor: str) -> None:
    """Store the cursor, and the output unless it is None."""
    tx.run(
        """INSERT INTO check_cursors (agent, trigger, output, cursor)
        VALUES (:agent, :trigger, COALESCE(:output, ''), :cursor)
        ON CONFLICT (agent, trigger) DO UPDATE
        SET output = COALESCE(:output, check_cursors.output), cursor = :cursor""",
        agent=run.agent,
        trigger=run.trigger,
        output=output,
        cursor=encode(cursor),  # As JSON, since it may hold NUL.
    )
