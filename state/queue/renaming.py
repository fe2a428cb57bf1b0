"""Giving an agent's runs, and all that it has stored, to another name."""

from typing import NamedTuple

from ..db.transaction import Tx
from ..memory.moving import move_memory
from ..rows import RunRow, ThreadRow
from ..triggers import received_files
from ..triggers.keys import FOLLOWER_PREFIX
from ..triggers.moving import move_trigger_state
from ..types import Topic
from . import runs, threads
from .inbox import fit_key
from .ledger import Reservation
from .options import RunOptions
from .threads import LastRun

_SPENT = ("held_tokens", "held_nanos", "tokens", "nanos", "delegated_tokens", "delegated_nanos")
_SPENT += ("presumed_tokens", "presumed_nanos", "delegated_presumed_tokens", "delegated_presumed_nanos")


class Rename(NamedTuple):
    old: str
    new: str
    is_pending: bool


def all_renames(tx: Tx) -> list[Rename]:
    return tx.fetch_all(
        Rename,
        "SELECT name AS old, renamed_to AS new, renaming AS is_pending FROM agents WHERE renamed_to IS NOT NULL",
    )


def begin(tx: Tx, old: str, new: str) -> None:
    """Record that `old` is to be moved. Until then, no node serves `new`."""
    forget(tx, new)
    tx.execute("UPDATE agents SET renamed_to = :new WHERE renamed_to = :old", old=old, new=new)
    tx.execute("UPDATE agents SET renamed_to = :new, renaming = true WHERE name = :old", old=old, new=new)


def forget(tx: Tx, name: str) -> None:
    """Make the name an agent's own again."""
    tx.execute("UPDATE agents SET renamed_to = NULL, renaming = false WHERE name = :name", name=name)


def present_name(tx: Tx, agent: str) -> str:
    """Return the name under which the agent's runs and events are stored now."""
    return tx.value("SELECT renamed_to FROM agents WHERE name = :agent AND NOT renaming", agent=agent) or agent


def has_open_work(tx: Tx, agent: str) -> bool:
    """Whether the agent has an unfinished run, or is owed the event of an `after` trigger."""
    sql = """SELECT EXISTS (SELECT 1 FROM runs WHERE ended_at IS NULL AND agent = :agent)
        OR EXISTS (SELECT 1 FROM outbox WHERE due_at IS NOT NULL AND target = :target)"""
    return bool(tx.value(sql, agent=agent, target=FOLLOWER_PREFIX + agent))


def is_at_work(tx: Tx, agent: str) -> bool:
    return bool(tx.value("SELECT 1 FROM runs WHERE status = 'running' AND agent = :agent LIMIT 1", agent=agent))


def move(tx: Tx, old: str, new: str) -> int:
    """Move everything from `old` to `new`, and return how many unfinished runs that was. Runs at work are cut off."""
    names = {"old": old, "new": new}
    received_files.lock(tx)
    for name in sorted((old, new)):  # The rows' locks keep other nodes from claiming runs meanwhile.
        tx.execute("INSERT INTO agents (name) VALUES (:name) ON CONFLICT (name) DO UPDATE SET name = :name", name=name)
    sql = f"SELECT * FROM runs WHERE status = 'running' AND agent = :old {tx.for_update}"
    for run in tx.fetch_all(RunRow, sql, old=old):
        runs.interrupt(tx, run, crashed=False)
    unfinished = tx.value("SELECT COUNT(*) FROM runs WHERE agent = :old AND ended_at IS NULL", old=old)
    _move_threads(tx, old, new)
    _rename_ancestors(tx, old, new)
    _move_spend(tx, old, new)
    move_memory(tx, old, new)
    move_trigger_state(tx, old, new)
    tx.execute("UPDATE outbox SET agent = :new WHERE agent = :old", **names)
    for table in ("alarms", "subscriptions"):
        # The subscriptions of followers are their own files' business.
        tx.execute(f"DELETE FROM {table} WHERE agent = :old AND target NOT LIKE 'after:%'", old=old)
    tx.execute(
        "UPDATE agents SET paused = true WHERE name = :new AND (SELECT paused FROM agents WHERE name = :old)", **names
    )
    begin(tx, old, new)
    tx.execute(
        """UPDATE agents SET renaming = false, source = NULL, removed_source = NULL, problem = NULL, paused = false,
        reported_stranded = false WHERE name = :old""",
        old=old,
    )
    for name in (old, new):
        tx.signal(Topic.READY, name, tx.now)
    return unfinished


def _move_threads(tx: Tx, old: str, new: str) -> None:
    shared = "SELECT key FROM threads WHERE agent = :old AND key IN (SELECT key FROM threads WHERE agent = :new)"
    for key in tx.column(shared, old=old, new=new):
        _merge_thread(tx, threads.lock(tx, old, key), threads.lock(tx, new, key))
    for table in ("threads", "runs"):
        tx.execute(f"UPDATE {table} SET agent = :new WHERE agent = :old", old=old, new=new)


def _merge_thread(tx: Tx, old: ThreadRow, new: ThreadRow) -> None:
    """Make one line of the runs of two threads with the same key, and keep the later of their last runs."""
    names = {"old": old.agent, "new": new.agent, "key": new.key}
    begun_old, begun_new = (threads.open_run(tx, thread.agent, thread.key) for thread in (old, new))
    if begun_old and begun_new:
        # A thread has one begun run at a time, so this one ends in a thread of its own.
        aside = fit_key(f"{old.key} ({begun_old})")
        tx.execute("UPDATE runs SET thread = :aside WHERE id = :id", aside=aside, id=begun_old)
        threads.join(tx, new.agent, aside, begun_old)
    tx.execute("DELETE FROM threads WHERE agent = :old AND key = :key", **names)
    tx.execute("UPDATE runs SET agent = :new WHERE agent = :old AND thread = :key", **names)
    in_line = "agent = :new AND thread = :key AND ended_at IS NULL AND NOT open"
    tx.execute(f"UPDATE runs SET ready_at = NULL WHERE {in_line}", **names)
    latest = max(new, old, key=lambda thread: LastRun.from_json(thread.last).ended_at if thread.last else 0)
    tx.execute(
        "UPDATE threads SET head = :head, last = :last, conversation = :conversation WHERE agent = :new AND key = :key",
        **names,
        head=begun_new or begun_old,
        last=latest.last,
        conversation=latest.conversation,
    )
    if not (begun_new or begun_old):
        threads.advance(tx, new.agent, new.key)


def _rename_ancestors(tx: Tx, old: str, new: str) -> None:
    """Let the runs of sub-agents, and their calls in flight, count against the new name's daily limits."""
    sql = f"SELECT * FROM runs WHERE parent IS NOT NULL AND ended_at IS NULL {tx.for_update}"
    for run in tx.fetch_all(RunRow, sql):
        options = RunOptions.from_json(run.options)
        if all(ancestor.agent != old for ancestor in options.ancestors):
            continue
        ancestors = [each._replace(agent=new) if each.agent == old else each for each in options.ancestors]
        limits = {new if name == old else name: limit for name, limit in options.daily_limits.items()}
        runs.set_options(tx, run, options.model_copy(update={"ancestors": ancestors, "daily_limits": limits}))
        if run.hold:
            reservation = Reservation.from_json(run.hold)
            reservation.scopes = [new if scope == old else scope for scope in reservation.scopes]
            tx.execute("UPDATE runs SET hold = :hold WHERE id = :id", id=run.id, hold=reservation.to_json())


def _move_spend(tx: Tx, old: str, new: str) -> None:
    columns = ", ".join(_SPENT)
    tx.execute(
        f"""INSERT INTO spend (day, scope, node, limits, bill_due, throttled_until, {columns})
        SELECT day, :new, node, limits, bill_due, throttled_until, {columns} FROM spend WHERE scope = :old
        ON CONFLICT (day, scope, node) DO UPDATE SET {", ".join(f"{c} = spend.{c} + excluded.{c}" for c in _SPENT)}""",
        old=old,
        new=new,
    )
    tx.execute("DELETE FROM spend WHERE scope = :old", old=old)
    # The shares were granted without knowing of the other name's spend.
    tx.execute("UPDATE spend SET granted_tokens = 0, granted_nanos = 0 WHERE scope = :new", new=new)
