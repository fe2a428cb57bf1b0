"""Runs that are held after a restore. They may have been done since the copy was made, so each waits for the owner."""

import math
from datetime import datetime
from typing import Annotated, Any

from ..common.text import decode
from ..db import marks
from ..db.transaction import Tx
from ..outbox import alerts
from ..rows import RunRow
from ..stored import Stored, key
from ..triggers.keys import FOLLOWER_PREFIX
from ..types import NEEDS_OWNER, Mark, MessageKind, MessageStatus, RunStatus, Topic, WaitReason, sql_list
from . import journal, prechecks, requests, runs
from .batch import StoredEvent
from .entries import PrecheckEntry

DETAIL = "the database was restored from a copy, and this run may have been done since that was made"
ADVICE = (
    "`wakeful runs --status waiting` lists them. Go on with `wakeful resume RUN` or `wakeful resume --restored`, "
    "or end them with `wakeful cancel RUN` or `wakeful cancel --restored`"
)
HELD_MESSAGE = "it may have been sent after the restored copy was made; `wakeful resume --restored` sends it"
SUSPICION_LASTS = 30 * 86400
"""How long after a restore a trigger's first look at older things still counts as a possible repeat."""
_IS_HELD_MESSAGE = f"error IS NOT NULL AND due_at IS NULL AND status = '{MessageStatus.PENDING}'"


class HeldState(Stored):
    """The wait that a held run goes back to. With no `reason`, it goes back to the queue."""

    reason: Annotated[WaitReason | None, key("reason")] = None
    detail: Annotated[str | None, key("detail")] = None
    ready_at: Annotated[float | None, key("ready_at")] = None


def hold_all(tx: Tx) -> None:
    """Hold every run that has not ended, and every notification that has not left."""
    tx.execute("DELETE FROM nodes")
    tx.execute("DELETE FROM alarms WHERE cause = :cause", cause=WaitReason.RESTORED)
    for run in tx.fetch_all(RunRow, "SELECT * FROM runs WHERE status = 'running'"):
        runs.interrupt(tx, run, crashed=False)
    # Requests are asked anew, and the runs that messages to followers start are held by their time.
    tx.execute(
        f"""UPDATE outbox SET status = :pending, due_at = NULL, error = :error WHERE due_at IS NOT NULL
        AND target NOT LIKE :followers AND NOT (kind = 'waiting' AND cause IN {sql_list(NEEDS_OWNER)})""",
        pending=MessageStatus.PENDING,
        error=HELD_MESSAGE,
        followers=f"{FOLLOWER_PREFIX}%",
    )
    unfinished = tx.fetch_all(RunRow, "SELECT * FROM runs WHERE ended_at IS NULL ORDER BY number")
    for run in unfinished:
        _hold(tx, run)
    for agent in dict.fromkeys(run.agent for run in unfinished):
        _announce(tx, agent)


def hold(tx: Tx, run_id: str) -> None:
    run = runs.lock(tx, run_id)
    if run and run.quarantine is None:
        _hold(tx, run)
        _announce(tx, run.agent)


def _hold(tx: Tx, run: RunRow) -> None:
    if request := requests.current(tx, run):
        # As a new request, it cannot be settled by an old link, by an old command or by expiring.
        journal.append(tx, run, request.wait.model_copy(update={"until": None}))
        tx.execute("UPDATE runs SET quarantine = '{}' WHERE number = :number", number=run.number)
        runs.suspend(tx, run, request.wait.reason, run.detail or "", None, notify=True)
    elif run.quarantine is None:
        state = HeldState()
        if run.reason in (WaitReason.SLEEP, WaitReason.REST, WaitReason.SUBAGENT):
            state = HeldState(reason=WaitReason(run.reason), detail=run.detail, ready_at=run.ready_at)
        tx.execute(
            """UPDATE runs SET quarantine = :state, status = 'waiting', reason = :reason, detail = :detail,
            ready_at = NULL, keeps_slot = false, awaited_models = NULL WHERE number = :number""",
            number=run.number,
            state=state.to_json(),
            reason=WaitReason.RESTORED,
            detail=DETAIL,
        )


def _announce(tx: Tx, agent: str) -> None:
    detail = f"The database was restored from a copy. Runs that may have been done since then wait for you. {ADVICE}."
    alerts.announce(tx, agent, MessageKind.PROBLEM, cause=WaitReason.RESTORED, detail=detail)


def _restored_at(tx: Tx) -> float:
    """Return the time of a recent restore in whole seconds, as events have it, or else a time before all events."""
    restored = marks.find(tx, Mark.RESTORED)
    return math.floor(restored.at) if restored and tx.now < restored.at + SUSPICION_LASTS else -math.inf


def predates_restore(tx: Tx, event: dict[str, Any], happened_at: float | None = None) -> bool:
    """Whether the event is about something that the lost database may have seen too, such as a tick or a file."""
    if event["kind"] in ("webhook", "manual", "subagent"):
        return False
    return (happened_at or datetime.fromisoformat(event["time"]).timestamp()) < _restored_at(tx)


def precheck_may_repeat(tx: Tx, run: RunRow, event: StoredEvent) -> bool:
    """Whether the run's pre-check compares with what it saw before a restore, and the owner has not released it."""
    if event.kind == "manual" or (event.held and predates_restore(tx, decode(event.held))):
        return False
    sql = "SELECT checked_at FROM check_cursors WHERE agent = :agent AND trigger = :trigger"
    return (tx.value(sql, agent=run.agent, trigger=run.trigger) or 0) < _restored_at(tx)


def release(tx: Tx, run: RunRow) -> None:
    """Let a locked run go on as it was, and its held sub-agents' runs too."""
    for member in reversed(runs.family(tx, run.id)):
        if (current := runs.lock(tx, member.id)) and current.quarantine is not None:
            _release(tx, current, HeldState.from_json(current.quarantine))


def _release(tx: Tx, run: RunRow, state: HeldState) -> None:
    tx.execute("UPDATE runs SET quarantine = NULL WHERE number = :number", number=run.number)
    if run.reason != WaitReason.RESTORED:
        return
    if state.reason and (state.reason != WaitReason.SUBAGENT or len(runs.family(tx, run.id)) > 1):
        runs.suspend(tx, run, state.reason, state.detail or "", state.ready_at, notify=False)
        return
    head = tx.value(
        f"SELECT head FROM threads WHERE agent = :agent AND key = :key {tx.for_update}", agent=run.agent, key=run.thread
    )
    tx.execute(
        "UPDATE runs SET status = :queued, reason = NULL, detail = NULL, ready_at = :ready_at WHERE number = :number",
        number=run.number,
        queued=RunStatus.QUEUED,
        ready_at=run.not_before if run.open or head == run.id else None,
    )
    tx.signal(Topic.READY, run.agent, tx.now)


def dismiss(tx: Tx, run: RunRow) -> None:
    """Count what a held run's pre-check found as dealt with, so that cancelling the run does not find it again."""
    if run.check_cursor is not None and (precheck := journal.latest(tx, run, PrecheckEntry)):
        prechecks.confirm(tx, run, precheck.output, precheck.at)


def held_run_ids(tx: Tx, agent: str | None = None) -> dict[int, str]:
    """Return the ids of the held runs, by run number."""
    sql = f"SELECT number, id FROM runs WHERE quarantine IS NOT NULL {'' if agent is None else 'AND agent = :agent'}"
    return dict(tx.rows(sql, agent=agent))


def count(tx: Tx) -> tuple[int, int]:
    """Return how many runs and how many notifications are held."""
    held_runs = tx.value("SELECT COUNT(*) FROM runs WHERE quarantine IS NOT NULL")
    return held_runs, tx.value(f"SELECT COUNT(*) FROM outbox WHERE {_IS_HELD_MESSAGE}")


def settle_messages(tx: Tx, agent: str | None, *, send: bool) -> None:
    """Send or drop the held notifications, of one agent or of all."""
    if agent is None:  # The reminder of further held runs is no longer true.
        sql = "DELETE FROM outbox WHERE due_at IS NOT NULL AND cause = :cause AND status = :held"
        tx.execute(sql, cause=WaitReason.RESTORED, held=MessageStatus.HELD)
    targets = tx.column(
        f"""UPDATE outbox SET status = :status, due_at = :due_at, error = NULL
        WHERE {_IS_HELD_MESSAGE} {"" if agent is None else "AND agent = :agent"} RETURNING target""",
        agent=agent,
        status=MessageStatus.PENDING if send else MessageStatus.DROPPED,
        due_at=tx.now if send else None,
    )
    for target in set(targets):
        tx.signal(Topic.OUTBOX, target, tx.now)
