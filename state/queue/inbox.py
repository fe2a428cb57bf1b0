"""The one way in for events: each is stored with its fate, and with its run if it gets one."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..common.clock import iso
from ..common.text import clean, decode, encode
from ..db.transaction import Row, Tx, new_id
from ..outbox import alerts
from . import journal, runs

MAIN_THREAD = "main"
MAX_BATCH = 1000
MAX_KEY = 500


@dataclass(slots=True)
class Arrival:
    agent: str
    trigger: str
    data: dict[str, Any]
    """The event as JMESPath, commands and the model see it; start from `event_data`. Already scrubbed."""
    key: str | None = None
    """A second arrival with the same agent, trigger and key is a repeat. From `fit_key`, like `thread`."""
    content: bytes | None = None
    thread: str = MAIN_THREAD
    fate: str = "accepted"
    reason: str | None = None
    overlap: str = "queue"
    debounce: tuple[float, float] | None = None
    """The quiet period, and the longest that a batch stays open."""
    depth: int = 0
    answers: bool = False
    """Whether it answers a question that its thread has open."""
    options: dict[str, Any] = field(default_factory=dict)
    """For the run: `prompt`, `when`, `when_timeout`, `on_change`, `dry_run`."""
    parent: str | None = None
    problem: str | None = None
    """The cause under which the owner is told its `reason`."""


class Receipt(NamedTuple):
    event_id: str
    run_id: str | None
    fate: str
    repeat: bool = False


def fit_key(text: str) -> str:
    """The text, or where an index could not hold it, its beginning and a hash of the whole."""
    if len(text) <= MAX_KEY and clean(text) == text:
        return text
    return f"{clean(text[:400])}…{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"


def event_data(kind: str, trigger: str, at: float, **rest: Any) -> dict[str, Any]:
    return {"id": new_id(), "kind": kind, "trigger": trigger, "time": iso(at), **rest}


def accept(tx: Tx, arrival: Arrival) -> Receipt:
    identity = {"agent": arrival.agent, "trigger": arrival.trigger, "key": arrival.key}
    if arrival.key is not None:
        if tx.postgres:  # Two nodes can be sent one delivery at once.
            tx.run("SELECT pg_advisory_xact_lock(hashtextextended(:key, 0))", key=arrival.agent + arrival.key)
        sql = "SELECT id, run_id, fate FROM events WHERE agent = :agent AND trigger = :trigger AND key = :key"
        if first := tx.first(sql, **identity):
            return Receipt(first.id, first.run_id, first.fate, repeat=True)
    fate, reason, run_id = arrival.fate, arrival.reason, None
    if fate == "accepted":
        run_id, why = _place(tx, arrival)
        fate, reason = ("accepted" if run_id else "skipped"), why or reason
    tx.run(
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
        alerts.announce(tx, arrival.agent, "problem", cause=arrival.problem, detail=f"{arrival.trigger}: {reason}")
    return Receipt(arrival.data["id"], run_id, fate)


def _place(tx: Tx, arrival: Arrival) -> tuple[str | None, str | None]:
    """The run that takes the event, and why, where that is not simply a new one."""
    if arrival.answers and (run_id := _answer_question(tx, arrival)):
        return run_id, "answers its question"
    if arrival.debounce and (run_id := _join_batch(tx, arrival, *arrival.debounce)):
        return run_id, "joined a batch"
    if arrival.overlap != "queue":
        for earlier in _in_line(tx, arrival):
            if arrival.overlap == "skip":
                return None, f"overlap: run {earlier.id} has not ended"
            runs.cancel(tx, earlier.id, f"replaced by event {arrival.data['id']}", "replaced")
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


def _in_line(tx: Tx, arrival: Arrival, limit: int = 1000) -> list[Row]:
    """The trigger's runs that have not ended, newest first: in the event's thread, unless that is its own."""
    shared = arrival.thread != arrival.data["id"]
    if shared:
        runs.lock_thread(tx, arrival.agent, arrival.thread)
    return tx.rows(
        f"""SELECT id FROM runs WHERE agent = :agent AND ended_at IS NULL AND trigger = :trigger
        {"AND thread = :thread" if shared else "AND thread >= ''"} ORDER BY number DESC LIMIT :limit""",
        agent=arrival.agent,
        thread=arrival.thread,
        trigger=arrival.trigger,
        limit=limit,
    )


def _join_batch(tx: Tx, arrival: Arrival, period: float, timeout: float) -> str | None:
    if arrival.thread == arrival.data["id"]:
        return None
    runs.lock_thread(tx, arrival.agent, arrival.thread)
    # Only the last run in line can be joined, or the event would overtake others of its thread.
    last = tx.first(
        f"""SELECT * FROM runs WHERE agent = :agent AND thread = :thread AND ended_at IS NULL
        ORDER BY number DESC LIMIT 1 {tx.for_update}""",
        agent=arrival.agent,
        thread=arrival.thread,
    )
    if not last or last.started_at is not None or last.trigger != arrival.trigger:
        return None
    if tx.value("SELECT COUNT(*) FROM events WHERE run_id = :id", id=last.id) >= MAX_BATCH:
        return None
    not_before = min(tx.now + period, last.created_at + timeout)
    tx.run(
        "UPDATE runs SET not_before = :not_before, ready_at = :ready_at, depth = :depth WHERE number = :number",
        number=last.number,
        not_before=not_before,
        ready_at=None if last.ready_at is None else not_before,
        depth=max(last.depth, arrival.depth),
    )
    return last.id


def _answer_question(tx: Tx, arrival: Arrival) -> str | None:
    head = runs.lock_thread(tx, arrival.agent, arrival.thread).head
    run = head and runs.lock(tx, head)
    if not run or (run.status, run.reason) != ("waiting", "question"):
        return None
    question = journal.latest(tx, run, "wait")
    assert question
    journal.append(tx, run, "answer", call=question.body["call"], by="event", verdict="answered", event=arrival.data)
    runs.wake(tx, run)
    return run.id


def events_of(tx: Tx, run_id: str) -> list[dict[str, Any]]:
    """The events that woke a run, oldest first, without those that answered its questions."""
    rows = tx.rows("SELECT data, reason FROM events WHERE run_id = :id ORDER BY number", id=run_id)
    return [decode(row.data) for row in rows if row.reason != "answers its question"]


def content_of(tx: Tx, run: int, event_id: str) -> bytes | None:
    sql = "SELECT content FROM events WHERE run_id = (SELECT id FROM runs WHERE number = :run) AND id = :id"
    return tx.value(sql, run=run, id=event_id)


def queued(tx: Tx, agent: str) -> int:
    return tx.value("SELECT COUNT(*) FROM runs WHERE status = 'queued' AND agent = :agent", agent=agent)
