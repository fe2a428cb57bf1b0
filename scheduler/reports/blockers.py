"""What keeps a run from making progress."""

import math

from ...state.common.formatting import spell_duration
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import runs
from ...state.rows import RunRow
from ...state.types import Priority, RunStatus, WaitReason
from .history import wake_time

SHORT_WAIT = 10.0
_WAIT_PHRASES: dict[str | None, str] = {
    WaitReason.APPROVAL: "waits for approval",
    WaitReason.QUESTION: "waits for an answer",
    WaitReason.SLEEP: "sleeps",
    WaitReason.REST: "rests",
    WaitReason.BUDGET: "waits for a daily limit",
    WaitReason.PROVIDER: "waits for its provider",
    WaitReason.SUBAGENT: "waits for a sub-agent",
    WaitReason.RESTORED: "is held until you resume or cancel it",
}


def describe_state(run: RunRow) -> str:
    """Return the words that complete "run ID …", such as "waits for approval" or "is queued"."""
    return _WAIT_PHRASES.get(run.reason, "waits") if run.status == RunStatus.WAITING else f"is {run.status}"


def why_queued(tx: Tx, run: RunRow, exclusive: bool = False) -> str | None:
    """Say what keeps a queued run from being claimed, other than the wait for a free slot.

    `exclusive` says that the agent may have only one open run at a time. The database does not know that.
    """
    if run.status != RunStatus.QUEUED:
        return None
    agent = lookups.agent(tx, run.agent)
    if agent and agent.paused:
        return f"{run.agent} is paused"
    if agent and agent.reported_stranded:
        return f"no node works on {run.agent}; `wakeful why {run.agent}` says what you can do"
    if ahead := _run_ahead_of(tx, run, exclusive):
        place = "earlier in its thread" if ahead.thread == run.thread else "which has the workspace"
        return f"run {ahead.id}, {place}, {describe_state(ahead)}"
    if run.not_before > tx.now:
        return f"it gathers events for another {spell_duration(run.not_before - tx.now)}"
    if agent and agent.source is None:
        return f"{run.agent} has no definition that loads"
    if run.priority < Priority.BEGUN and lookups.runs_keeping_slots(tx, run.agent):
        return f"{run.agent} first finishes the runs that wait for its sub-agents"
    return None


def blocking_run(tx: Tx, run: RunRow, exclusive: bool = False) -> RunRow | None:
    """Return the run whose long wait or pause keeps this run from going on soon. It may be this run itself."""
    if run.status == RunStatus.QUEUED:
        agent = lookups.agent(tx, run.agent)
        if agent and (agent.paused or agent.reported_stranded):
            return run
        ahead = _run_ahead_of(tx, run, exclusive)
        if ahead:
            return blocking_run(tx, ahead, exclusive)
        earlier = lookups.runs_keeping_slots(tx, run.agent) if run.priority < Priority.BEGUN else []
        # A run that a free slot would have let through has been claimed by now.
        blockers = [blocking_run(tx, other) for other in earlier] if run.not_before < tx.now - SHORT_WAIT else []
        return blockers[0] if blockers and all(blockers) else None
    if run.status != RunStatus.WAITING:
        return None
    if run.reason == WaitReason.SUBAGENT:
        blockers = [blocking_run(tx, child) for child in lookups.children(tx, run.id) if child.ended_at is None]
        return blockers[0] if blockers and all(blockers) else None
    return None if retries_soon(run, tx.now) else run


def retry_time(run: RunRow) -> float:
    """Return when a run that waits for its provider or for budget tries again, and infinity for any other run."""
    retries = run.status == RunStatus.WAITING and run.reason in (WaitReason.PROVIDER, WaitReason.BUDGET)
    return (wake_time(run) or math.inf) if retries else math.inf


def retries_soon(run: RunRow, now: float) -> bool:
    """Whether the run's wait is so short that a command which follows the run should wait too."""
    is_overdue = run.ready_at is None and run.not_before < now - SHORT_WAIT  # Its provider's outage goes on.
    return retry_time(run) <= now + SHORT_WAIT and not is_overdue


def _run_ahead_of(tx: Tx, run: RunRow, exclusive: bool) -> RunRow | None:
    """Return the run that must end first: the head of the thread or, for an exclusive agent, any open run."""
    head = lookups.thread_head(tx, run.agent, run.thread) if run.ready_at is None else None
    if head and head != run.id:
        return runs.find(tx, head)
    return lookups.any_open_run(tx, run.agent) if exclusive and not run.open else None
