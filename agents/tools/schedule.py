"""The `schedule` tool: a thread arranges its own later runs."""

from zoneinfo import ZoneInfo

from ...state.common.clock import iso
from ...state.common.config_types import parse_duration, parse_moment
from ...state.db.store import Store
from ...state.triggers import scheduled_runs
from ..definition import Agent
from ..runtime import Runtime
from .base import Context, Tool, ToolError
from .python.functions import as_tool

MAX_KEY = 100
MAX_PROMPT = 4000
MAX_DELAY = 10 * 365 * 86400
# The time in a prompt is a little old by the time the model acts on it.
JUST_PAST = 600


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return [schedule_tool(runtime.store, runtime.zone)]


def schedule_tool(store: Store, zone: ZoneInfo) -> Tool:
    async def schedule(ctx: Context, key: str, at: str | float | None = "", prompt: str = "") -> str:
        """Start a new run of this thread later, with the prompt. `at` is an ISO time or a delay such as 2h; empty
        cancels. A key replaces its earlier wake."""
        run, now = ctx.harness.run, store.clock.now()
        key, prompt = ctx.harness.scrub(key).strip(), ctx.harness.scrub(prompt)
        if not 0 < len(key) <= MAX_KEY or len(prompt) > MAX_PROMPT:
            raise ToolError(f"A key has 1 to {MAX_KEY} characters, and a prompt at most {MAX_PROMPT:,}.")
        pending = {wake.key: wake.at for wake in await store.read(scheduled_runs.pending, run.agent, run.thread)}
        if at is None or not str(at).strip():
            ctx.harness.stage(scheduled_runs.remove, run.agent, run.thread, key)
            done = f"Cancelled {key!r}." if pending.pop(key, None) else "Nothing is scheduled: `at` is empty."
        elif key not in pending and len(pending) >= scheduled_runs.MAX_PENDING:
            raise ToolError(
                f"A thread has at most {scheduled_runs.MAX_PENDING} pending wakes. Cancel one, or reuse its key."
            )
        else:
            pending[key], is_delay = _moment(str(at).strip(), now, zone)
            ctx.harness.stage(scheduled_runs.put, run.agent, run.thread, key, pending[key], prompt, run.depth, is_delay)
            done = f"Scheduled {key!r}."
        lines = [f"- {name}: {iso(moment, zone)}" for name, moment in sorted(pending.items(), key=lambda item: item[1])]
        return "\n".join([done, "Pending wakes:" if lines else "No wakes are pending.", *lines])

    return as_tool(schedule, effect="idempotent")


def _moment(text: str, now: float, zone: ZoneInfo) -> tuple[float, bool]:
    """Return the time that the text names, and whether it is a delay."""
    try:
        moment, is_delay = parse_moment(text, zone).timestamp(), False
    except ValueError:
        try:
            moment, is_delay = now + parse_duration(text.lower().removeprefix("in ").removeprefix("+")), True
        except ValueError:
            raise ToolError(f"`at` is a time such as {iso(now + 3600, zone)}, or a delay such as 90s or 2h.") from None
    if not now - JUST_PAST <= moment <= now + MAX_DELAY:
        raise ToolError(f"`at` must be in the future, and within ten years. It is now {iso(now, zone)}.")
    return max(moment, now), is_delay
