"""What a model needs to know of its place: its thread, its limits, and what becomes of its result."""

from ...state.common.text import encode
from ...state.queue.threads import MAIN_THREAD
from ...state.rows import RunRow
from ..config import AgentConfig
from ..pinned import PinnedConfig
from ..tools.built_in import GROUPS

_MAX_THREAD_SHOWN = 100


def briefing(run: RunRow, pinned: PinnedConfig, live: AgentConfig, *, steps: int, own_thread: bool) -> str:
    """`own_thread` says that no other run will ever be in the run's thread."""
    parts = [_thread(run, pinned, live, own_thread), f"You have {steps} replies at most.", *_result(run, pinned)]
    return " ".join(filter(None, parts))


def _thread(run: RunRow, pinned: PinnedConfig, live: AgentConfig, own_thread: bool) -> str:
    name = encode(run.thread[:_MAX_THREAD_SHOWN])
    where = "" if own_thread or run.thread == MAIN_THREAD else f"Your thread is {name}. "
    if {"memory", *GROUPS["memory"]}.isdisjoint(pinned.tools):
        return where.strip()
    if live.notes == "thread":
        if own_thread:
            return "This run has a thread of its own, so no later run sees its state or notes."
        return f"Your thread is {name}. Your state and notes go to its later runs alone."
    readers = "all your threads" if live.notes == "shared" else "all your threads and other agents"
    state = "No later run sees your state" if own_thread else "Your state goes to later runs of this thread"
    return f"{where}{state}; your notes are shared with {readers}."


def _result(run: RunRow, pinned: PinnedConfig) -> list[str]:
    reader = "the agent that gave you the task" if run.parent else "your owner"
    return [
        f"The summary of finish is all that {reader} reads of your work.",
        "A verifier checks your result first; if it refuses, you are told why and can go on." if pinned.verify else "",
        "Your owner's command then acts on the result." if pinned.then else "",
        "With outcome failed, output is not needed." if pinned.output is not None else "",
    ]
