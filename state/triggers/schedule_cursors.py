"""How far each schedule has fired. A cursor moves in the same transaction that stores the events of its ticks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from ..db.transaction import Tx
from ..queue import inbox
from ..queue.inbox import Arrival
from ..types import Fate
from .cursors import KEY_PREFIX
from .keys import TriggerKey

_BY_KEY = "agent = :agent AND trigger = :trigger"
_KEY_ROUNDING = 0.002


class ScheduleCursor(NamedTuple):
    schedule: str
    through: float
    """Every tick up to this time has its event."""


class CursorStart(NamedTuple):
    """Where a schedule starts if it is new, has changed, or was removed for a while."""

    key: TriggerKey
    schedule: str
    since: float
    missed: Arrival | None = None
    """The event for a one-time tick that was already past. It is stored unless that tick has an event already."""


class Advance(NamedTuple):
    """A move of a cursor, with the events of the ticks that it passes."""

    key: TriggerKey
    expected: float
    """The move happens only if the cursor still stands here."""
    to: ScheduleCursor
    arrivals: list[Arrival]
    spacing: float = 0
    """A tick is a repeat if the trigger already has an event that is nearer to it than this."""
    predecessors: Sequence[TriggerKey] = ()
    """The events of these triggers count as its own."""


def stored(tx: Tx) -> dict[TriggerKey, ScheduleCursor]:
    """Return the cursors of all schedules. One that has been deactivated has an empty `schedule`."""
    sql = "SELECT agent, trigger, schedule, through FROM slot_cursors WHERE substr(trigger, 1, 1) != :other_kinds"
    return {
        TriggerKey(agent, trigger): ScheduleCursor(schedule, through)
        for agent, trigger, schedule, through in tx.rows(sql, other_kinds=KEY_PREFIX)
    }


def find(tx: Tx, key: TriggerKey) -> ScheduleCursor | None:
    sql = f"SELECT schedule, through FROM slot_cursors WHERE {_BY_KEY}"
    return tx.fetch_one(ScheduleCursor, sql, agent=key.agent, trigger=key.trigger)


def activate(tx: Tx, starts: list[CursorStart]) -> list[float]:
    """Give each schedule its cursor, unless another node has just done so. Return where each cursor stands."""
    return [_activate(tx, start) for start in starts]


def _activate(tx: Tx, start: CursorStart) -> float:
    through = tx.value(
        """INSERT INTO slot_cursors AS old (agent, trigger, schedule, through)
        VALUES (:agent, :trigger, :schedule, :since)
        ON CONFLICT (agent, trigger) DO UPDATE SET schedule = excluded.schedule, through = CASE
            WHEN old.schedule = excluded.schedule OR old.through > :since THEN old.through ELSE :since END
        RETURNING through""",
        agent=start.key.agent,
        trigger=start.key.trigger,
        schedule=start.schedule,
        since=start.since,
    )
    if start.missed and through == start.since:
        inbox.accept(tx, start.missed)
    return through


def deactivate(tx: Tx, keys: list[TriggerKey]) -> None:
    """Mark schedules as removed. If one comes back, it does not catch up on the ticks in between."""
    sql = f"UPDATE slot_cursors SET schedule = '' WHERE {_BY_KEY}"
    tx.execute_many(sql, [{"agent": key.agent, "trigger": key.trigger} for key in keys])


def advance(tx: Tx, advances: list[Advance]) -> list[float]:
    """Move the cursors and return where each stands. If another node has moved one, its events are not stored."""
    return [_advance(tx, move) for move in advances]


def _advance(tx: Tx, move: Advance) -> float:
    if not tx.execute(
        f"""UPDATE slot_cursors SET through = :through, schedule = :schedule
        WHERE {_BY_KEY} AND through = :expected AND schedule != ''""",
        agent=move.key.agent,
        trigger=move.key.trigger,
        expected=move.expected,
        schedule=move.to.schedule,
        through=move.to.through,
    ):
        # A node that is late to see its schedule removed passes over the ticks, since a successor may fire them.
        cursor = find(tx, move.key)
        return (cursor if cursor and cursor.schedule else move.to).through
    sql = "SELECT paused, renamed_to IS NOT NULL AND NOT renaming FROM agents WHERE name = :agent"
    paused, has_moved = next(iter(tx.rows(sql, agent=move.key.agent)), (False, False))
    if has_moved:  # This node is late to see a rename, and has started the schedule again under the old name.
        return move.to.through
    for arrival in _without_repeats(tx, move) if move.spacing else move.arrivals:
        skipped = paused and arrival.fate == Fate.ACCEPTED
        inbox.accept(tx, replace(arrival, fate=Fate.SKIPPED, reason="the agent is paused") if skipped else arrival)
    return move.to.through


def _without_repeats(tx: Tx, move: Advance) -> list[Arrival]:
    ticks = [float(arrival.key or 0) for arrival in move.arrivals]
    reach = move.spacing - _KEY_ROUNDING
    bounds = {"first": event_key(ticks[0] - reach), "last": event_key(ticks[-1] + reach)}
    sql = f"SELECT key FROM events WHERE {_BY_KEY} AND kind = 'every' AND key BETWEEN :first AND :last"
    triggers = (move.key, *move.predecessors)
    fired = [float(key) for trigger in triggers for key in tx.column(sql, **trigger._asdict(), **bounds)]
    is_new = (all(abs(tick - other) >= reach for other in fired) for tick in ticks)
    return list(compress(move.arrivals, is_new))


def set_back(tx: Tx) -> None:
    """Bring the cursors that lie ahead back to the present. A tick that has fired comes again as a repeat."""
    for key, cursor in stored(tx).items():
        kind, _, value = cursor.schedule.partition(" ")
        # An interval that is less than one period ahead keeps its rhythm.
        if cursor.through <= tx.now + (float(value) if kind == "every" else 0):
            continue
        values = key._asdict() | {"now": tx.now}
        reopened = tx.execute(
            f"DELETE FROM events WHERE {_BY_KEY} AND key > :first AND key <= :last AND fate = '{Fate.MISSED}'",
            **values,
            first=event_key(tx.now),
            last=event_key(cursor.through),
        )
        if reopened or kind != "at" or float(value) != cursor.through:
            tx.execute(f"UPDATE slot_cursors SET through = :now WHERE {_BY_KEY} AND through > :now", **values)


def event_key(tick: float) -> str:
    return f"{tick:.3f}"
