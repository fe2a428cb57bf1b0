"""Gives all that an agent's triggers have stored to another name, when the agent is renamed."""

from ..common.text import encode
from ..db.transaction import Tx
from ..types import Topic
from .keys import FOLLOWER_PREFIX

# For each table: what makes a row of the old name `o` collide with one of the new name `n`, and when the old one wins.
_TABLES = {
    "slot_cursors": ("n.trigger = o.trigger", "n.schedule = '' OR (n.schedule = o.schedule AND n.through < o.through)"),
    "check_cursors": ("n.trigger = o.trigger", "n.checked_at < o.checked_at"),
    "seen_files": ("n.trigger = o.trigger AND n.path = o.path", "false"),
    "received_files": ("n.path = o.path", "false"),
    "served_triggers": ("n.trigger = o.trigger AND n.home = o.home", "false"),
    "wakes": ("n.thread = o.thread AND n.key = o.key AND NOT n.fired AND NOT o.fired", "false"),
}


def move_trigger_state(tx: Tx, old: str, new: str) -> None:
    """Move the cursors, seen files, scheduled runs, events and undelivered `after` messages of `old` to `new`.

    Where both names have a row for the same thing, the one that has got further is kept. Runs are not moved.
    """
    if old == new:
        return
    names = {"old": old, "new": new}
    for table, (collides, old_wins) in _TABLES.items():
        tx.execute(
            f"""DELETE FROM {table} AS n WHERE agent = :new AND EXISTS
            (SELECT 1 FROM {table} o WHERE o.agent = :old AND {collides} AND ({old_wins}))""",
            **names,
        )
        tx.execute(
            f"""DELETE FROM {table} AS o WHERE agent = :old AND EXISTS
            (SELECT 1 FROM {table} n WHERE n.agent = :new AND {collides})""",
            **names,
        )
        tx.execute(f"UPDATE {table} SET agent = :new WHERE agent = :old", **names)
    tx.signal(Topic.SCHEDULED_RUN)
    _move_events(tx, old, new)
    tx.execute("UPDATE agent_writes SET agent = :new WHERE agent = :old", **names)
    _rename_in_lists(tx, old, new)
    _move_follower(tx, FOLLOWER_PREFIX + old, FOLLOWER_PREFIX + new)


def _move_events(tx: Tx, old: str, new: str) -> None:
    # Where both names have had an event, both stay on record, and one key is enough to recognise a repeat.
    tx.execute(
        """UPDATE events AS o SET key = NULL WHERE agent = :old AND key IS NOT NULL AND EXISTS
        (SELECT 1 FROM events n WHERE n.agent = :new AND n.trigger = o.trigger AND n.key = o.key)""",
        old=old,
        new=new,
    )
    tx.execute("UPDATE events SET agent = :new WHERE agent = :old", old=old, new=new)


def _rename_in_lists(tx: Tx, old: str, new: str) -> None:
    """Rename the agent in the JSON that lists triggers as `[AGENT, TRIGGER]`."""
    starts = {"old": f"[{encode(old)},", "new": f"[{encode(new)},"}
    tx.execute("UPDATE agent_writes SET heeded = REPLACE(heeded, :old, :new) WHERE heeded != '[]'", **starts)
    sql = "UPDATE served_triggers SET traits = REPLACE(traits, :old, :new) WHERE agent = :agent"
    tx.execute(sql, agent=new, **starts)


def _move_follower(tx: Tx, old: str, new: str) -> None:
    tx.execute(
        """INSERT INTO subscriptions (agent, kind, target) SELECT agent, kind, :new FROM subscriptions
        WHERE target = :old ON CONFLICT DO NOTHING""",
        old=old,
        new=new,
    )
    tx.execute("DELETE FROM subscriptions WHERE target = :old", old=old)
    sql = "UPDATE outbox SET target = :new, due_at = :now WHERE target = :old AND due_at IS NOT NULL"
    if tx.execute(sql, old=old, new=new, now=tx.now):
        tx.signal(Topic.OUTBOX, new, tx.now)
