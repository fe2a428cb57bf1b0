"""A run's life: queued in its thread, claimed, parked, ended."""

from dataclasses import dataclass, replace
from typing import Any

from ..common.text import decode, encode, shorten
from ..db.transaction import Row, Tx, new_id
from ..outbox import alerts
from . import journal, ledger

MAX_CRASHES = 5
UNANSWERED = ("provider", "context")


def find(tx: Tx, run_id: str) -> Row | None:
    return tx.first("SELECT * FROM runs WHERE id = :id", id=run_id)


def lock(tx: Tx, run_id: str) -> Row | None:
    return tx.first(f"SELECT * FROM runs WHERE id = :id {tx.for_update}", id=run_id)


def lock_thread(tx: Tx, agent: str, thread: str) -> Row:
    """The thread, created if new. Its lock orders all changes to its line of runs."""
    return tx.first(
        """INSERT INTO threads (agent, key) VALUES (:agent, :key)
        ON CONFLICT (agent, key) DO UPDATE SET head = threads.head RETURNING *""",
        agent=agent,
        key=thread,
    )


def enqueue(
    tx: Tx,
    agent: str,
    thread: str,
    trigger: str,
    options: dict[str, Any],
    *,
    delay: float = 0,
    depth: int = 0,
    parent: str | None = None,
) -> str:
    run_id = new_id()
    head = tx.value(
        """INSERT INTO threads (agent, key, head) VALUES (:agent, :key, :id)
        ON CONFLICT (agent, key) DO UPDATE SET head = COALESCE(threads.head, excluded.head) RETURNING head""",
        agent=agent,
        key=thread,
        id=run_id,
    )
    not_before = tx.now + delay
    tx.run(
        """INSERT INTO runs
        (id, agent, thread, trigger, options, status, created_at, not_before, ready_at, depth, parent)
        VALUES (:id, :agent, :thread, :trigger, :options, 'queued', :now, :not_before, :ready_at, :depth, :parent)""",
        id=run_id,
        agent=agent,
        thread=thread,
        trigger=trigger,
        options=encode(options),
        now=tx.now,
        not_before=not_before,
        ready_at=not_before if head == run_id else None,
        depth=depth,
        parent=parent,
    )
    if head == run_id:
        tx.signal("ready", agent, not_before)
    return run_id


def _oldest(tx: Tx, agent: str, thread: str) -> Row | None:
    return tx.first(
        """SELECT id, not_before FROM runs WHERE agent = :agent AND thread = :thread AND ended_at IS NULL
        ORDER BY number LIMIT 1""",
        agent=agent,
        thread=thread,
    )


def _make_head(tx: Tx, agent: str, thread: str, first: Row | None) -> None:
    sql = "UPDATE threads SET head = :head WHERE agent = :agent AND key = :thread"
    tx.run(sql, head=first and first.id, agent=agent, thread=thread)
    if first:
        tx.run("UPDATE runs SET ready_at = not_before WHERE id = :id", id=first.id)
        tx.signal("ready", agent, first.not_before)


def reorder(tx: Tx, agent: str, thread: str, first: Row | None = None) -> None:
    """Give the thread to `first`, else to its oldest run, unless its head has already begun."""
    head = lock_thread(tx, agent, thread).head
    if head is None or tx.run("UPDATE runs SET ready_at = NULL WHERE id = :id AND NOT open", id=head):
        _make_head(tx, agent, thread, first or _oldest(tx, agent, thread))


def admit(tx: Tx, run_id: str) -> None:
    """Open a sub-agent's run at once. Agents that call one another could wait forever for each other's workspace."""
    tx.run("UPDATE runs SET open = true WHERE id = :id", id=run_id)


def wake(tx: Tx, run: Row) -> None:
    """Put an open run back in the queue, ready now."""
    tx.run(
        """UPDATE runs SET status = 'queued', reason = NULL, detail = NULL, node = NULL, epoch = epoch + 1,
        ready_at = :now WHERE number = :number""",
        number=run.number,
        now=tx.now,
    )
    tx.signal("ready", run.agent, tx.now)


def park(tx: Tx, run: Row, reason: str, detail: str, until: float | None, *, tell: bool) -> None:
    """The run frees its slot and keeps its thread, until the time or until something wakes it."""
    tx.run(
        """UPDATE runs SET status = 'waiting', reason = :reason, detail = :detail, node = NULL, epoch = epoch + 1,
        ready_at = :until WHERE number = :number""",
        number=run.number,
        reason=reason,
        detail=detail,
        until=until,
    )
    tx.signal("ready", run.agent, tx.now)
    if tell:
        alerts.announce(tx, run.agent, "waiting", run_id=run.id, cause=reason, detail=detail)


@dataclass(slots=True)
class Ending:
    status: str
    reason: str | None = None
    detail: str | None = None
    result: str | None = None
    output: Any = None
    correction: str | None = None
    """The verifier's or the owner's last word."""


def end(tx: Tx, run: Row, ending: Ending) -> None:
    """End a run that the caller has locked: with it end its sub-agents, its thread moves on and its parent hears."""
    _keep_reservation(tx, run)
    if ending.status != "done" and ending.reason != "then" and (tool := journal.unfinished_call(tx, run)):
        ending = replace(ending, detail=f"{ending.detail}; the outcome of its last call of {tool} is unknown")
    journal.append(tx, run, "end", status=ending.status, reason=ending.reason, detail=ending.detail)
    ended = tx.first(
        """UPDATE runs SET status = :status, reason = :reason, detail = :detail, result = :result, output = :output,
        ended_at = :now, ready_at = NULL, open = false, node = NULL, epoch = epoch + 1 WHERE number = :number
        RETURNING steps, length, prompt_at, conversation""",
        number=run.number,
        status=ending.status,
        reason=ending.reason,
        detail=ending.detail,
        result=ending.result,
        output=None if ending.output is None else encode(ending.output),
        now=tx.now,
    )
    assert ended
    options = decode(run.options)
    thread = lock_thread(tx, run.agent, run.thread)
    if not options.get("dry_run"):
        if ending.status != "skipped" and run.started_at:
            _remember_ending(tx, run, ended, ending, thread)
        # A sub-agent reports to its parent, but only the owner can mend a key or an account.
        if not run.parent or ending.reason == "account":
            kind = "quiet" if ending.reason == "quiet" else ending.status
            alerts.announce(tx, run.agent, kind, run_id=run.id, cause=ending.reason, detail=ending.detail)
    if thread.head == run.id:
        _make_head(tx, run.agent, run.thread, _oldest(tx, run.agent, run.thread))
    tx.signal("ready", run.agent, tx.now)
    for child in _open_children(tx, run.id):
        cancel(tx, child.id, "its parent ended")
    if run.parent:
        _answer_parent(tx, run, options["call"], ending)


def cancel(tx: Tx, run_id: str, detail: str, reason: str = "cancelled") -> bool:
    run = lock(tx, run_id)
    if not run or run.ended_at is not None:
        return False
    end(tx, run, Ending("cancelled", reason, detail))
    tx.signal("taken", run.id)
    return True


def _remember_ending(tx: Tx, run: Row, ended: Row, ending: Ending, thread: Row) -> None:
    span = thread.last and decode(thread.last)["span"]
    # A kept conversation takes up no prompt that the provider would not answer, and loses no later run to this one.
    extends = ended.conversation and ended.steps and ending.reason not in UNANSWERED and run.number >= (span or [0])[0]
    last = {
        "id": run.id,
        "at": tx.now,
        "status": ending.status,
        "reason": ending.reason,
        "detail": ending.detail and shorten(ending.detail, 1000),
        "result": ending.result and shorten(ending.result, 2000),
        "correction": ending.correction and shorten(ending.correction, 2000),
        "span": [run.number, ended.prompt_at, ended.length] if extends else span,
    }
    tx.run(
        "UPDATE threads SET last = :last, conversation = :conversation WHERE agent = :agent AND key = :thread",
        last=encode(last),
        conversation=ended.conversation if extends else thread.conversation,
        agent=run.agent,
        thread=run.thread,
    )


def family(tx: Tx, run_id: str) -> list[Row]:
    """The run and its sub-agents' runs, as far as they have not ended."""
    run = find(tx, run_id)
    if not run or run.ended_at is not None:
        return []
    return [run, *(member for child in _open_children(tx, run_id) for member in family(tx, child.id))]


def open_in_thread(tx: Tx, run: Row) -> str | None:
    return tx.value(
        "SELECT id FROM runs WHERE agent = :agent AND thread = :key AND open", agent=run.agent, key=run.thread
    )


def _open_children(tx: Tx, run_id: str) -> list[Row]:
    return tx.rows("SELECT id FROM runs WHERE parent = :id AND ended_at IS NULL", id=run_id)


def _answer_parent(tx: Tx, child: Row, call: str, ending: Ending) -> None:
    parent = lock(tx, child.parent)
    if not parent or parent.status != "waiting":
        return
    text = ending.result or ending.detail or ""
    how = {"verdict": ending.status, "reason": ending.reason}
    journal.append(tx, parent, "answer", call=call, by=child.id, **how, text=text, output=ending.output)
    if not _open_children(tx, parent.id):
        wake(tx, parent)


def _keep_reservation(tx: Tx, run: Row, *, note_anyway: bool = False) -> None:
    """A model call that was cut off has an unknown bill, so it costs all that was reserved for it."""
    kept = ledger.settle(tx, run, None)
    if kept.tokens or note_anyway:
        journal.append(tx, run, "cut", tokens=kept.tokens, nanos=kept.nanos)


def interrupt(tx: Tx, run: Row, *, crashed: bool) -> None:
    """Take a running run, which the caller has locked, from a stretch that will not go on."""
    _keep_reservation(tx, run, note_anyway=crashed)
    if crashed and run.cuts + 1 >= MAX_CRASHES:
        detail = f"cut off {MAX_CRASHES} times with no step between; it may be what brings the daemon down"
        end(tx, run, Ending("failed", "interrupted", detail))
        return
    tx.run("UPDATE runs SET cuts = cuts + :cut WHERE number = :number", number=run.number, cut=int(crashed))
    wake(tx, run)
    tx.signal("taken", run.id)
