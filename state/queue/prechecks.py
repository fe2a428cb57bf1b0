"""What a trigger's pre-check saw, kept for its next run. It counts only once the run that saw it is done."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..rows import RunRow
from ..triggers.keys import TriggerKey


def previous(tx: Tx, run: RunRow) -> tuple[str, str]:
    """Return the output and the cursor of the last pre-check of the run's trigger that was dealt with."""
    # The trigger may have been renamed since the run was claimed.
    sql = """SELECT c.output, c.cursor FROM check_cursors c
        JOIN runs ON runs.agent = c.agent AND runs.trigger = c.trigger WHERE runs.number = :number"""
    output, cursor = tx.first(sql, number=run.number) or ("", '""')
    return output, decode(cursor)


class _Precheck(NamedTuple):
    checked_at: float
    output: str
    cursor: str


def inherit(tx: Tx, sources: Mapping[TriggerKey, Sequence[TriggerKey]]) -> None:
    """Let each trigger go on from the latest pre-check of others. All are read first, since two may swap names."""
    sql = "SELECT checked_at, output, cursor FROM check_cursors WHERE agent = :agent AND trigger = :trigger"
    stored = {key: tx.fetch_one(_Precheck, sql, **key._asdict()) for keys in sources.values() for key in keys}
    for heir, keys in sources.items():
        if latest := max(filter(None, map(stored.get, keys)), default=None):
            tx.execute(
                f"""INSERT INTO check_cursors (agent, trigger, output, cursor, checked_at)
                VALUES (:agent, :trigger, :output, :cursor, :checked_at) ON CONFLICT (agent, trigger)
                DO UPDATE SET output = excluded.output, cursor = excluded.cursor, checked_at = excluded.checked_at
                {"" if heir in stored else "WHERE check_cursors.checked_at <= excluded.checked_at"}""",
                **heir._asdict(),
                **latest._asdict(),
            )
        elif stored.get(heir):  # What is stored under its identity was another trigger's.
            tx.execute("DELETE FROM check_cursors WHERE agent = :agent AND trigger = :trigger", **heir._asdict())


def hold_cursor(tx: Tx, run: RunRow, cursor: str) -> None:
    """Keep the new cursor with the run until `confirm`. It is stored as JSON, because it may hold NUL."""
    tx.execute(
        "UPDATE runs SET check_cursor = :cursor WHERE number = :number", number=run.number, cursor=encode(cursor)
    )


def confirm(tx: Tx, run: RunRow, output: str | None, checked_at: float) -> None:
    """Make the run's cursor the trigger's, and its output too unless that is None.

    Nothing changes if a later pre-check was confirmed first, as happens when an old run is resumed. One that lies
    in the future is not later: the clock has gone back since.
    """
    tx.execute(
        """INSERT INTO check_cursors (agent, trigger, output, cursor, checked_at)
        SELECT agent, trigger, COALESCE(:output, ''), check_cursor, :checked_at FROM runs WHERE number = :number
        ON CONFLICT (agent, trigger) DO UPDATE SET output = COALESCE(:output, check_cursors.output),
        cursor = excluded.cursor, checked_at = excluded.checked_at
        WHERE check_cursors.checked_at <= excluded.checked_at OR check_cursors.checked_at > :now""",
        now=tx.now,
        number=run.number,
        output=output,
        checked_at=checked_at,
    )
    tx.execute("UPDATE runs SET check_cursor = NULL WHERE number = :number", number=run.number)
