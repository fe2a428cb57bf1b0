"""The one way in for events: each is stored with its fate, and with its run if it gets one."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..common.clock import iso
from ..common.text import clean, decode, encode
from ..db.transaction import Tx, new_id
from ..outbox import alerts
from ..rows import RunRow
from ..triggers.keys import TriggerKey
from ..types import Decision, EndReason, Fate, MessageKind, RunStatus, WaitReason
from . import journal, quarantine, runs, threads
from .entries import BY_EVENT, AnswerEntry, WaitEntry
from .options import NO_OPTIONS, RunOptions
from .threads import MAIN_THREAD

MAX_BATCH = 1000
MAX_KEY = 500


@dataclass(slots=True)
class Arrival:
    """An event on its way into the database, with all that decides which run takes it."""

    agent: str
    trigger: str
    data: dict[str, Any]
    """The event as filters, commands and the model see it, free of secrets. It starts from `event_data`."""
    key: str | None = None
    """A second arrival with the same agent, trigger and key is a repeat. It and `thread` must pass `fit_key`."""
    siblings: Collection[str] | None = None
    """The agent's present triggers. If they are given, the key of any other may be this trigger's, before an edit."""
    predecessors: Sequence[TriggerKey] = ()
    """The triggers whose place this one is known to have taken."""
    content: bytes | None = None
    thread: str = MAIN_THREAD
    fate: Fate = Fate.ACCEPTED
    reason: str | None = None
    overlap: Literal["queue", "skip", "replace"] = "queue"
    overlaps_all_threads: bool = False
    """Whether `overlap` looks beyond a thread of the event's own, because all events of the trigger get one."""
    debounce: tuple[float, float] | None = None
    """The quiet period, and the longest that a batch stays open."""
    depth: int = 0
    answers: bool = False
    """Whether the event may answer a question that its thread's run waits on."""
    options: RunOptions = NO_OPTIONS
    parent: str | None = None
    problem: str | None = None
    """If it is set, the owner is notified of `reason`, with this as the cause."""
    happened_at: float | None = None
    """When its cause arose, if that is earlier than the event's `time`."""


class Receipt(NamedTuple):
    event_id: str
    run_id: str | None
    fate: Fate
    repeat: bool = False


def fit_key(text: str) -> str:
    """Return the text, or its beginning and a hash of the whole if an index could not hold it."""
    if len(text) <= MAX_KEY and clean(text) == text:
        return text
    return f"{clean(text[:400])}…{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"


def event_data(kind: str, trigger: str, at: float, **rest: Any) -> dict[str, Any]:
    return {"id": new_id(), "kind": kind, "trigger": trigger, "time": iso(at), **rest}


def accept(tx: Tx, arrival: Arrival) -> Receipt:
    identity = {"agent": arrival.agent, "trigger": arrival.trigger, "key": arrival.key}
    if arrival.key is not None:
        if tx.postgres:  # Two nodes can be sent one delivery at once.
            tx.execute("SELECT pg_advisory_xact_lock(hashtextextended(:key, 0))", key=arrival.agent + arrival.key)
        if first := _first_delivery(tx, arrival):
            return first
    fate, reason, run_id = arrival.fate, arrival.reason, None
    if fate == Fate.ACCEPTED:
        run_id, why = _place(tx, arrival)
        fate, reason = (Fate.ACCEPTED if run_id else Fate.SKIPPED), why or reason
        if run_id and quarantine.predates_restore(tx, arrival.data, arrival.happened_at):
            quarantine.hold(tx, run_id)
    tx.execute(
        """INSERT INTO events (id, agent, trigger, kind, key, at, fate, reason, run_id, data, content)
        VALUES (:id, :agent, :trigger, :kind, :key, :now, :fate, :reason, :run_id, :data, :content)""",
        **identity,
        id=arrival.data["id"],
        kind=arrival.data["kind"],
        now=tx.now,
        fate=fate,
        reason=reason,
        run_id=run_id,
        data=encode(arrival.data),
        content=arrival.content,
    )
    if arrival.problem:
        detail = f"{arrival.trigger}: {reason}"
        alerts.announce(tx, arrival.agent, MessageKind.PROBLEM, cause=arrival.problem, detail=detail)
    return Receipt(arrival.data["id"], run_id, fate)


def _first_delivery(tx: Tx, arrival: Arrival) -> Receipt | None:
    """Return the event that the arrival repeats, even if its trigger or its agent then had another name."""
    sql = "SELECT number, id, run_id, fate, trigger FROM events WHERE agent = :agent AND key = :key"
    for agent in dict.fromkeys([arrival.agent, *(earlier.agent for earlier in arrival.predecessors)]):
        rows = tx.rows(sql, agent=agent, key=arrival.key)
        for number, event_id, run_id, fate, trigger in sorted(rows, key=lambda row: row[-1] != arrival.trigger):
            if _repeats(tx, arrival, TriggerKey(agent, trigger), number):
                return Receipt(event_id, run_id, Fate(fate), repeat=True)
    return None


def _repeats(tx: Tx, arrival: Arrival, earlier: TriggerKey, event_number: int) -> bool:
    """Whether an event that has the arrival's key is the same event."""
    if earlier == (arrival.agent, arrival.trigger):
        return True
    if earlier.agent == arrival.agent:
        if arrival.siblings is None or earlier.trigger in arrival.siblings:
            return False
        if earlier in arrival.predecessors:
            return True
    # Two senders can choose the same key, so without better evidence the bodies must agree too.
    data = decode(tx.value("SELECT data FROM events WHERE number = :number", number=event_number))
    return data.get("body") == arrival.data.get("body")


def _place(tx: Tx, arrival: Arrival) -> tuple[str | None, str | None]:
    """Return the run that takes the event, if any does, and the reason unless it is simply a new run."""
    may_answer = arrival.answers and not quarantine.predates_restore(tx, arrival.data, arrival.happened_at)
    if may_answer and (run_id := _answer_question(tx, arrival)):
        return run_id, "answers its question"
    if arrival.debounce and (run_id := _join_batch(tx, arrival, *arrival.debounce)):
        return run_id, "joined a batch"
    if arrival.overlap != "queue":
        for earlier in _unfinished_runs(tx, arrival):
            if arrival.overlap == "skip":
                return None, f"overlap: run {earlier} has not ended"
            runs.cancel(tx, earlier, f"replaced by event {arrival.data['id']}", EndReason.REPLACED)
    run_id = runs.enqueue(
        tx,
        arrival.agent,
        arrival.thread,
        arrival.trigger,
        arrival.options,
        delay=min(arrival.debounce) if arrival.debounce else 0,
        depth=arrival.depth,
        parent=arrival.parent,
    )
    return run_id, None


def _unfinished_runs(tx: Tx, arrival: Arrival, limit: int = 1000) -> list[str]:
    """Return the trigger's runs in the event's thread, newest first; or in all, if each of its events has its own."""
    shared = arrival.thread != arrival.data["id"]
    if not shared and not arrival.overlaps_all_threads:
        return []
    if shared:
        threads.lock(tx, arrival.agent, arrival.thread)
    return tx.column(
        f"""SELECT id FROM runs WHERE agent = :agent AND ended_at IS NULL AND trigger = :trigger
        {"AND thread = :thread" if shared else "AND thread >= ''"} ORDER BY number DESC LIMIT :limit""",
        agent=arrival.agent,
        thread=arrival.thread,
        trigger=arrival.trigger,
        limit=limit,
    )


def _join_batch(tx: Tx, arrival: Arrival, quiet_period: float, max_age: float) -> str | None:
    if arrival.thread == arrival.data["id"]:
        return None
    threads.lock(tx, arrival.agent, arrival.thread)
    # Only the last run in line can be joined, or the event would overtake others of its thread.
    last = tx.fetch_one(
        RunRow,
        f"""SELECT * FROM runs WHERE agent = :agent AND thread = :thread AND ended_at IS NULL
        ORDER BY number DESC LIMIT 1 {tx.for_update}""",
        agent=arrival.agent,
        thread=arrival.thread,
    )
    if not last or last.started_at is not None or last.trigger != arrival.trigger:
        return None
    if tx.value("SELECT COUNT(*) FROM events WHERE run_id = :id", id=last.id) >= MAX_BATCH:
        return None
    not_before = min(tx.now + quiet_period, last.created_at + max_age)
    tx.execute(
        "UPDATE runs SET not_before = :not_before, ready_at = :ready_at, depth = :depth WHERE number = :number",
        number=last.number,
        not_before=not_before,
        ready_at=None if last.ready_at is None else not_before,
        depth=max(last.depth, arrival.depth),
    )
    return last.id


def _answer_question(tx: Tx, arrival: Arrival) -> str | None:
    head = threads.lock(tx, arrival.agent, arrival.thread).head
    run = head and runs.lock(tx, head)
    if not run or (run.status, run.reason) != (RunStatus.WAITING, WaitReason.QUESTION) or run.quarantine:
        return None
    question = journal.latest(tx, run, WaitEntry)
    assert question and question.call
    journal.append(tx, run, AnswerEntry(call=question.call, by=BY_EVENT, verdict=Decision.ANSWERED, event=arrival.data))
    runs.requeue(tx, run)
    return run.id


def content_of(tx: Tx, run: int, event_id: str) -> bytes | None:
    sql = "SELECT content FROM events WHERE run_id = (SELECT id FROM runs WHERE number = :run) AND id = :id"
    return tx.value(sql, run=run, id=event_id)


def queued(tx: Tx, agent: str) -> int:
    return tx.value("SELECT COUNT(*) FROM runs WHERE status = 'queued' AND agent = :agent", agent=agent)
