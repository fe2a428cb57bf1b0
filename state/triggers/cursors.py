"""Cursors: how far a trigger has read its source, such as the last mail UID or the newest item of a feed.

A cursor moves in the same transaction that stores the events up to it, so a crash neither loses nor repeats an event.
Schedules keep their place in the same table, under keys of their own (see `schedule_cursors.py`).
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..db.transaction import Tx
from ..queue import inbox
from ..queue.inbox import Arrival

# No trigger's identity starts with this character, so these rows cannot be mistaken for those of schedules.
KEY_PREFIX = "@"


class CursorKey(NamedTuple):
    """Names a cursor. The kind is part of it, so a named trigger that changes its kind starts afresh."""

    agent: str
    kind: str
    trigger: str


def read(tx: Tx, key: CursorKey) -> str | None:
    """Return the cursor's position, or None if it has never been set. Only the source knows what the text means."""
    return tx.value("SELECT schedule FROM slot_cursors WHERE agent = :agent AND trigger = :trigger", **_primary(key))


def advance(tx: Tx, key: CursorKey, expected: str | None, position: str, arrivals: Iterable[Arrival] = ()) -> bool:
    """Move the cursor from `expected`, which `read` returned, to `position`, and store the events in between.

    If another node has moved it meanwhile, store nothing and return False.
    """
    if expected is None:
        sql = """INSERT INTO slot_cursors (agent, trigger, schedule, through)
            VALUES (:agent, :trigger, :position, :now) ON CONFLICT DO NOTHING"""
    else:
        sql = """UPDATE slot_cursors SET schedule = :position, through = :now
            WHERE agent = :agent AND trigger = :trigger AND schedule = :expected"""
    if not tx.execute(sql, **_primary(key), expected=expected, position=position, now=tx.now):
        return False
    for arrival in arrivals:
        inbox.accept(tx, arrival)
    return True


def _primary(key: CursorKey) -> dict[str, str]:
    return {"agent": key.agent, "trigger": f"{KEY_PREFIX}{key.kind} {key.trigger}"}
