"""Threads: lines of runs that go one at a time. Only a thread's head, the run whose turn it is, can be claimed."""

from typing import Annotated

from pydantic import Field

from ..common.text import shorten
from ..db.transaction import Tx
from ..rows import RunRow, ThreadRow
from ..stored import Stored, key
from ..types import EndReason, RunStatus, Topic
from .entries import Span

MAIN_THREAD = "main"


class LastRun(Stored):
    """How a thread's last run ended, which its next run is told."""

    id: Annotated[str, key("id")]
    ended_at: Annotated[float, key("at")]
    status: Annotated[RunStatus, key("status")]
    reason: Annotated[EndReason | None, key("reason")]
    detail: Annotated[str | None, key("detail")]
    result: Annotated[str | None, key("result")]
    correction: Annotated[str | None, key("correction")]
    conversation_end: Annotated[Span | None, key("span")]
    """With `history: keep`, the latest part of the conversation. It may belong to an earlier run."""
    conversation: int | None = Field(default=None, exclude=True)
    """The number of the first run in the kept conversation. It is stored in a column of the thread."""

    @property
    def went_unanswered(self) -> bool:
        """Whether the provider would not answer the run's prompt."""
        return self.reason in (EndReason.PROVIDER, EndReason.CONTEXT)


def lock(tx: Tx, agent: str, thread: str) -> ThreadRow:
    """Return the thread, created if it is new. Its lock orders all changes to its line of runs."""
    row = tx.fetch_one(
        ThreadRow,
        """INSERT INTO threads (agent, key) VALUES (:agent, :key)
        ON CONFLICT (agent, key) DO UPDATE SET head = threads.head RETURNING *""",
        agent=agent,
        key=thread,
    )
    assert row
    return row


def join(tx: Tx, agent: str, thread: str, run_id: str) -> bool:
    """Lock the thread for a new run, and return whether that run is its head."""
    head = tx.value(
        """INSERT INTO threads (agent, key, head) VALUES (:agent, :key, :id)
        ON CONFLICT (agent, key) DO UPDATE SET head = COALESCE(threads.head, excluded.head) RETURNING head""",
        agent=agent,
        key=thread,
        id=run_id,
    )
    return head == run_id


def advance(tx: Tx, agent: str, thread: str, to: str | None = None) -> None:
    """Make the run `to` the head of a locked thread, or else its oldest run that has not ended."""
    head = to or tx.value(
        "SELECT id FROM runs WHERE agent = :agent AND thread = :thread AND ended_at IS NULL ORDER BY number LIMIT 1",
        agent=agent,
        thread=thread,
    )
    tx.execute(
        "UPDATE threads SET head = :head WHERE agent = :agent AND key = :key", head=head, agent=agent, key=thread
    )
    if head:
        sql = "UPDATE runs SET ready_at = not_before WHERE id = :id AND quarantine IS NULL RETURNING not_before"
        if (ready_at := tx.value(sql, id=head)) is not None:
            tx.signal(Topic.READY, agent, ready_at)


def reorder(tx: Tx, agent: str, thread: str, first: str | None = None) -> None:
    """Give the turn to the run `first`, or else to the oldest, unless the thread's head has already begun."""
    head = lock(tx, agent, thread).head
    if head is None or tx.execute("UPDATE runs SET ready_at = NULL WHERE id = :id AND NOT open", id=head):
        advance(tx, agent, thread, first)


def open_run(tx: Tx, agent: str, thread: str) -> str | None:
    """Return the id of the thread's run that has begun and not ended."""
    return tx.value("SELECT id FROM runs WHERE agent = :agent AND thread = :key AND open", agent=agent, key=thread)


def last_run(tx: Tx, agent: str, thread: str) -> LastRun | None:
    row = tx.fetch_one(ThreadRow, "SELECT * FROM threads WHERE agent = :agent AND key = :key", agent=agent, key=thread)
    if not row or not row.last:
        return None
    last = LastRun.from_json(row.last)
    last.conversation = row.conversation
    return last


def record_last_run(tx: Tx, thread: ThreadRow, run: RunRow, correction: str | None) -> None:
    """Remember how `run` ended, and add it to the thread's kept conversation if it belongs there."""
    end = LastRun.from_json(thread.last).conversation_end if thread.last else None
    last = LastRun(
        id=run.id,
        ended_at=tx.now,
        status=run.status,
        reason=EndReason(run.reason) if run.reason else None,
        detail=run.detail and shorten(run.detail, 1000),
        result=run.result and shorten(run.result, 2000),
        correction=correction and shorten(correction, 2000),
        conversation_end=end,
    )
    conversation = thread.conversation
    # A prompt that the provider refused would break every later run, and a resumed old run would drop the newer ones.
    if run.conversation and run.steps and not last.went_unanswered and (not end or run.number >= end.run):
        last.conversation_end, conversation = Span(run.number, run.prompt_at, run.length), run.conversation
    tx.execute(
        "UPDATE threads SET last = :last, conversation = :conversation WHERE agent = :agent AND key = :key",
        last=last.to_json(),
        conversation=conversation,
        agent=run.agent,
        key=run.thread,
    )
