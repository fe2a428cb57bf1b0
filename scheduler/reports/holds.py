"""Why a run is not at work, in plain words."""

from ...state import queries, runs
from ...state.tx import Row, Tx
from ...state.values import spell_duration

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


def what_holds(tx: Tx, run: Row) -> str | None:
    """What keeps a queued run from being claimed, other than the wait for a free slot."""
    if run.status != "queued":
        return None
    agent = queries.agent(tx, run.agent)
    if agent and agent.paused:
        return f"{run.agent} is paused"
    head = queries.head(tx, run.agent, run.thread) if run.ready_at is None else None
    if earlier := head and head != run.id and runs.find(tx, head):
        return f"run {earlier.id}, earlier in its thread, {doing(earlier)}"
    if run.not_before > tx.now:
        return f"it gathers events for another {spell_duration(run.not_before - tx.now)}"
    if agent and agent.source is None:
        return f"{run.agent} has no definition that loads"
    return None
