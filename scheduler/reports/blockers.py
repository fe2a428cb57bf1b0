"""Why a run is not at work, in plain words."""

import math

from ...state.common.formatting import spell_duration
from ...state.db.transaction import Row, Tx
from ...state.queries import lookups
from ...state.queue import runs

SHORT_WAIT = 10.0
_WAITS = {
    "approval": "waits for approval",
    "question": "waits for an answer",
    "sleep": "sleeps",
    "rest": "rests",
    "budget": "waits for a daily limit",
    "provider": "waits for its provider",
    "subagent": "waits for a sub-agent",
}


def doing(run: Row) -> str:
    return _WAITS.get(run.reason, "waits") if run.status == "waiting" else f"is {run.status}"


def what_holds(tx: Tx, run: Row, exclusive: bool = False) -> str | None:
    """What keeps a queued run from being claimed, other than the wait for a free slot.

    `exclusive` says that its agent has one open run at a time, which only the agent's file tells.
    """
    if run.status != "queued":
        return None
    agent = lookups.agent(tx, run.agent)
    if agent and agent.paused:
        return f"{run.agent} is paused"
    if earlier := _earlier(tx, run, exclusive):
        place = "earlier in its thread" if earlier.thread == run.thread else "which has the workspace"
        return f"run {earlier.id}, {place}, {doing(earlier)}"
    if run.not_before > tx.now:
        return f"it gathers events for another {spell_duration(run.not_before - tx.now)}"
    if agent and agent.source is None:
        return f"{run.agent} has no definition that loads"
    return None


def blocker(tx: Tx, run: Row, exclusive: bool = False) -> Row | None:
    """The run, this one or another, whose long wait or pause keeps this one from going on soon."""
    if run.status == "queued":
        agent = lookups.agent(tx, run.agent)
        if agent and agent.paused:
            return run
        earlier = _earlier(tx, run, exclusive)
        return earlier and blocker(tx, earlier, exclusive)
    if run.status != "waiting":
        return None
    if run.reason == "subagent":
        found = [blocker(tx, child) for child in lookups.children(tx, run.id) if child.ended_at is None]
        return found[0] if found and all(found) else None
    return None if retries_soon(run, tx.now) else run


def retry_time(run: Row) -> float:
    """Return when a run that waits for its provider or for budget tries again, and infinity for any other run."""
    retries = run.status == "waiting" and run.reason in ("provider", "budget")
    return run.ready_at if retries and run.ready_at is not None else math.inf


def retries_soon(run: Row, now: float) -> bool:
    """Whether the run's wait is so short that a command which follows it stays."""
    return retry_time(run) <= now + SHORT_WAIT


def _earlier(tx: Tx, run: Row, exclusive: bool) -> Row | None:
    head = lookups.head(tx, run.agent, run.thread) if run.ready_at is None else None
    if head and head != run.id:
        return runs.find(tx, head)
    return lookups.opened(tx, run.agent) if exclusive and not run.open else None
