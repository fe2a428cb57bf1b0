"""A run's changes of status. `docs/architecture.md` has the diagram, and `leases.py` takes a run to `running`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..common.text import encode
from ..db.transaction import Tx, new_id
from ..outbox import alerts
from ..rows import RunRow
from ..types import EndReason, MessageKind, Priority, RunStatus, Topic, WaitReason
from . import journal, ledger, run_files, threads
from .entries import AnswerEntry, EndEntry, InterruptionEntry
from .options import NO_OPTIONS, RunOptions

MAX_CRASHES = 5
RAISE_PRIORITY = f"priority = CASE WHEN steps > 0 THEN {Priority.BEGUN} ELSE priority END"
_NOT_WAITING = "keeps_slot = false, awaited_models = NULL, quarantine = NULL"


@dataclass(slots=True)
class Ending:
    status: RunStatus
    reason: EndReason | None = None
    detail: str | None = None
    result: str | None = None
    output: Any = None
    correction: str | None = None
    """The latest refusal by the verifier or the owner."""
    files: Sequence[run_files.RunFile] = ()


def find(tx: Tx, run_id: str) -> RunRow | None:
    return tx.fetch_one(RunRow, "SELECT * FROM runs WHERE id = :id", id=run_id)


def lock(tx: Tx, run_id: str) -> RunRow | None:
    return tx.fetch_one(RunRow, f"SELECT * FROM runs WHERE id = :id {tx.for_update}", id=run_id)


def family(tx: Tx, run_id: str) -> list[RunRow]:
    """Return the run and its sub-agents' runs, leaving out those that have ended."""
    run = find(tx, run_id)
    if not run or run.ended_at is not None:
        return []
    return [run, *(member for child in _unfinished_children(tx, run_id) for member in family(tx, child))]


def enqueue(
    tx: Tx,
    agent: str,
    thread: str,
    trigger: str,
    options: RunOptions = NO_OPTIONS,
    *,
    delay: float = 0,
    depth: int = 0,
    parent: str | None = None,
) -> str:
    run_id, not_before = new_id(), tx.now + delay
    is_head = threads.join(tx, agent, thread, run_id)
    tx.execute(
        """INSERT INTO runs
        (id, agent, thread, trigger, options, status, created_at, not_before, ready_at, depth, parent, priority)
        VALUES (:id, :agent, :thread, :trigger, :options, 'queued', :now, :not_before, :ready_at, :depth, :parent,
        :priority)""",
        id=run_id,
        agent=agent,
        thread=thread,
        trigger=trigger,
        options=options.to_json(),
        now=tx.now,
        not_before=not_before,
        ready_at=not_before if is_head else None,
        depth=depth,
        parent=parent,
        priority=int(Priority.SUBAGENT if parent else Priority.NEW),
    )
    if is_head:
        tx.signal(Topic.READY, agent, not_before)
    return run_id


def set_options(tx: Tx, run: RunRow, options: RunOptions) -> None:
    tx.execute(
        "UPDATE runs SET options = :options WHERE number = :number", number=run.number, options=options.to_json()
    )


def open_at_once(tx: Tx, run_id: str) -> None:
    """Let a sub-agent's run skip the limits on new runs, at which agents that call one another could deadlock."""
    tx.execute(f"UPDATE runs SET open = true, priority = {Priority.BEGUN} WHERE id = :id", id=run_id)


def requeue(tx: Tx, run: RunRow) -> None:
    """Put an open run back in the queue, ready now."""
    tx.execute(
        f"""UPDATE runs SET status = 'queued', reason = NULL, detail = NULL, node = NULL, epoch = epoch + 1,
        ready_at = :now, {RAISE_PRIORITY}, {_NOT_WAITING} WHERE number = :number""",
        number=run.number,
        now=tx.now,
    )
    tx.signal(Topic.READY, run.agent, tx.now)


def suspend(tx: Tx, run: RunRow, reason: WaitReason, detail: str, until: float | None, *, notify: bool) -> None:
    """Make the run wait until the time, or until it is requeued. It frees its slot and keeps its thread."""
    tx.execute(
        f"""UPDATE runs SET status = 'waiting', reason = :reason, detail = :detail, node = NULL, epoch = epoch + 1,
        ready_at = :until, {RAISE_PRIORITY}, keeps_slot = :keeps_slot WHERE number = :number""",
        keeps_slot=reason == WaitReason.SUBAGENT,
        number=run.number,
        reason=reason,
        detail=detail,
        until=until,
    )
    tx.signal(Topic.READY, run.agent, tx.now)
    if run.parent:  # The runs that it works for may now give up their slots.
        for ancestor in RunOptions.from_json(run.options).ancestors:
            tx.signal(Topic.READY, ancestor.agent, tx.now)
    # The row is read again, because the stretch may have taken new options from an edited trigger.
    if notify and (waiting := find(tx, run.id)):
        announce(tx, waiting, MessageKind.WAITING, reason, detail)


def interrupt(tx: Tx, run: RunRow, *, crashed: bool) -> None:
    """Take a running run, which the caller has locked, away from a stretch that will not go on."""
    _bill_call_in_flight(tx, run, always_record=crashed)
    if crashed and run.cuts + 1 >= MAX_CRASHES:
        detail = f"cut off {MAX_CRASHES} times with no step between; it may be what brings the daemon down"
        end(tx, run, Ending(RunStatus.FAILED, EndReason.INTERRUPTED, detail))
        return
    tx.execute("UPDATE runs SET cuts = cuts + :crashes WHERE number = :number", number=run.number, crashes=int(crashed))
    requeue(tx, run)
    tx.signal(Topic.TAKEN, run.id)


def cancel(tx: Tx, run_id: str, detail: str, reason: EndReason = EndReason.CANCELLED) -> bool:
    """Return False if the run has already ended."""
    run = lock(tx, run_id)
    if not run or run.ended_at is not None:
        return False
    end(tx, run, Ending(RunStatus.CANCELLED, reason, detail))
    tx.signal(Topic.TAKEN, run.id)
    return True


def end(tx: Tx, run: RunRow, ending: Ending) -> None:
    """End a run that the caller has locked. Its thread moves on, its sub-agents end, and its parent is answered."""
    _bill_call_in_flight(tx, run)
    broke_off = ending.status != RunStatus.DONE and ending.reason != EndReason.THEN
    if broke_off and (tool := journal.unfinished_call(tx, run)):
        ending = replace(ending, detail=f"{ending.detail}; the outcome of its last call of {tool} is unknown")
    journal.append(tx, run, EndEntry(status=ending.status, reason=ending.reason, detail=ending.detail))
    ended = tx.fetch_one(
        RunRow,
        f"""UPDATE runs SET status = :status, reason = :reason, detail = :detail, result = :result, output = :output,
        files = :files, ended_at = :now, ready_at = NULL, open = false, node = NULL, epoch = epoch + 1, {_NOT_WAITING}
        WHERE number = :number RETURNING *""",
        number=run.number,
        status=ending.status,
        reason=ending.reason,
        detail=ending.detail,
        result=ending.result,
        output=None if ending.output is None else encode(ending.output),
        files=run_files.to_column(ending.files),
        now=tx.now,
    )
    assert ended
    options = RunOptions.from_json(run.options)
    thread = threads.lock(tx, run.agent, run.thread)
    if not options.dry_run:
        if ending.status != RunStatus.SKIPPED and run.started_at:
            threads.record_last_run(tx, thread, ended, ending.correction)
        _announce_end(tx, ended, ending)
    if thread.head == run.id:
        threads.advance(tx, run.agent, run.thread)
    tx.signal(Topic.READY, run.agent, tx.now)
    for child in _unfinished_children(tx, run.id):
        cancel(tx, child, "its parent ended")
    if run.parent and options.parent_call:
        _answer_parent(tx, run.parent, options.parent_call, run.id, ending)


def announce(tx: Tx, run: RunRow, kind: MessageKind, cause: str | None, detail: str | None) -> None:
    """Tell those who follow the run's agent or its trigger."""
    options = RunOptions.from_json(run.options)
    alerts.announce(tx, run.agent, kind, run_id=run.id, cause=cause, detail=detail, options=options)


def _announce_end(tx: Tx, run: RunRow, ending: Ending) -> None:
    # A sub-agent reports to its parent, but only the owner can mend a key or an account.
    if not run.parent or ending.reason == EndReason.ACCOUNT:
        kind = MessageKind.QUIET if ending.reason == EndReason.QUIET else MessageKind(ending.status)
        announce(tx, run, kind, ending.reason, ending.detail)


def _unfinished_children(tx: Tx, run_id: str) -> list[str]:
    return tx.column("SELECT id FROM runs WHERE parent = :id AND ended_at IS NULL", id=run_id)


def _answer_parent(tx: Tx, parent_id: str, call: str, child_id: str, ending: Ending) -> None:
    parent = lock(tx, parent_id)
    if not parent or parent.status != RunStatus.WAITING:
        return
    text = ending.result or ending.detail or ""
    if ending.files:
        text += f"\n[It left files with its own run, for the owner: {', '.join(file.name for file in ending.files)}]"
    answer = AnswerEntry(
        call=call,
        by=child_id,
        verdict=ending.status,
        reason=ending.reason,
        text=text,
        output=ending.output,
    )
    journal.append(tx, parent, answer)
    if parent.quarantine is None and not _unfinished_children(tx, parent.id):
        requeue(tx, parent)


def _bill_call_in_flight(tx: Tx, run: RunRow, *, always_record: bool = False) -> None:
    """The bill of an interrupted model call is unknown, so the call costs all that was reserved for it."""
    billed = ledger.settle(tx, run, ledger.Bill(interrupted=True))
    if billed.tokens or always_record:
        journal.append(tx, run, InterruptionEntry(tokens=billed.tokens, nanos=billed.nanos))
