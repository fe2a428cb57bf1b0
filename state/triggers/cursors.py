"""How far each time trigger has got. A cursor and the events of its slots commit together."""

from dataclasses import replace
from typing import NamedTuple

from ..db.transaction import Tx
from ..queue import inbox
from ..queue.inbox import Arrival

TriggerName = tuple[str, str]
"""An agent and one of its triggers."""


class Cursor(NamedTuple):
    schedule: str
    through: float


class CursorStart(NamedTuple):
    """Where a trigger begins if it is new or changed, or was taken out for a while."""

    name: TriggerName
    schedule: str
    since: float
    verdict: Arrival | None = None
    """For a slot that had passed by then, unless it has its event."""


class Advance(NamedTuple):
    name: TriggerName
    expected: float
    to: Cursor
    arrivals: list[Arrival]


def cursors(tx: Tx) -> dict[TriggerName, Cursor]:
    rows = tx.rows("SELECT * FROM slot_cursors WHERE schedule != ''")
    return {(row.agent, row.trigger): Cursor(row.schedule, row.through) for row in rows}


def cursor(tx: Tx, name: TriggerName) -> Cursor | None:
    sql = "SELECT schedule, through FROM slot_cursors WHERE agent = :agent AND trigger = :trigger"
    row = tx.first(sql, agent=name[0], trigger=name[1])
    return row and Cursor(*row)


def begin(tx: Tx, starts: list[CursorStart]) -> list[float]:
    """Give each its cursor, unless another node just has."""
    found = []
    for start in starts:
        found.append(
            tx.value(
                """INSERT INTO slot_cursors AS old (agent, trigger, schedule, through)
                VALUES (:agent, :trigger, :schedule, :since)
                ON CONFLICT (agent, trigger) DO UPDATE SET schedule = excluded.schedule, through = CASE
                    WHEN old.schedule = excluded.schedule OR old.through > :since THEN old.through ELSE :since END
                RETURNING through""",
                agent=start.name[0],
                trigger=start.name[1],
                schedule=start.schedule,
                since=start.since,
            )
        )
        if start.verdict and found[-1] == start.since:
            inbox.accept(tx, start.verdict)
    return found


def take_out(tx: Tx, names: list[TriggerName]) -> None:
    sql = "UPDATE slot_cursors SET schedule = '' WHERE agent = :agent AND trigger = :trigger"
    tx.run_many(sql, [{"agent": agent, "trigger": trigger} for agent, trigger in names])


def advance(tx: Tx, advances: list[Advance]) -> list[float]:
    """Where each cursor stands afterwards. One that another node has moved meanwhile fires nothing."""
    return [_advance(tx, step) for step in advances]


def _advance(tx: Tx, step: Advance) -> float:
    agent, trigger = step.name
    if not tx.run(
        """UPDATE slot_cursors SET through = :through, schedule = :schedule
        WHERE agent = :agent AND trigger = :trigger AND through = :expected""",
        agent=agent,
        trigger=trigger,
        expected=step.expected,
        **step.to._asdict(),
    ):
        return (cursor(tx, step.name) or step.to).through
    paused = tx.value("SELECT paused FROM agents WHERE name = :agent", agent=agent)
    for arrival in step.arrivals:
        held = paused and arrival.fate == "accepted"
        inbox.accept(tx, replace(arrival, fate="skipped", reason="the agent is paused") if held else arrival)
    return step.to.through
