"""What a trigger's pre-check saw, kept for its next run. It counts only once the run that saw it is done."""

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..rows import RunRow


def previous(tx: Tx, run: RunRow) -> tuple[str, str]:
    """Return the output and the cursor of the last pre-check of the run's trigger that was dealt with."""
    sql = "SELECT output, cursor FROM check_cursors WHERE agent = :agent AND trigger = :trigger"
    output, cursor = tx.first(sql, agent=run.agent, trigger=run.trigger) or ("", '""')
    return output, decode(cursor)


def hold_cursor(tx: Tx, run: RunRow, cursor: str) -> None:
    """Keep the new cursor with the run until `confirm`. It is stored as JSON, because it may hold NUL."""
    tx.execute(
        "UPDATE runs SET check_cursor = :cursor WHERE number = :number", number=run.number, cursor=encode(cursor)
    )


def confirm(tx: Tx, run: RunRow, output: str | None, checked_at: float) -> None:
    """Make the run's cursor the trigger's, and its output too unless that is None.

    Nothing changes if a later pre-check was confirmed first, as happens when an old run is resumed.
    """
    tx.execute(
        """INSERT INTO check_cursors (agent, trigger, output, cursor, checked_at)
        SELECT agent, trigger, COALESCE(:output, ''), check_cursor, :checked_at FROM runs WHERE number = :number
        ON CONFLICT (agent, trigger) DO UPDATE SET output = COALESCE(:output, check_cursors.output),
        cursor = excluded.cursor, checked_at = excluded.checked_at
        WHERE check_cursors.checked_at <= excluded.checked_at""",
        number=run.number,
        output=output,
        checked_at=checked_at,
    )
    tx.execute("UPDATE runs SET check_cursor = NULL WHERE number = :number", number=run.number)
