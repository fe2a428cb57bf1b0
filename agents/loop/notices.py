"""What the harness tells the model between steps: the time and the changes after a wait, and that a limit is near."""

from datetime import datetime
from typing import Any

from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.queue.entries import NoticeEntry
from ...state.types import NoticeTopic, WaitReason
from ..tools.base import Tool
from . import budget
from .stretch import Stretch

STEPS_TO_WRAP_UP = 3
MIN_ABSENCE = 60.0
"""A shorter wait for a provider, for money or for a sub-agent is not worth telling, unless something has changed."""
_ALWAYS_TOLD = (WaitReason.APPROVAL, WaitReason.QUESTION, WaitReason.REST)
_LAST_STEP = "This is your last reply. Call finish. If the job is not done, say how far you got, with outcome failed."
_WRAP_UP = (
    "If you cannot complete the job by then, save what a later run needs, and call finish with outcome failed and a "
    "summary of how far you got."
)


async def tell_after_wait(stretch: Stretch) -> None:
    absence, now = stretch.transcript.absence, stretch.recorder.now()
    if not absence or absence.told:
        return
    absence.told = True
    changes = await _changes(stretch, stretch.transcript.informed_at) if stretch.style.takes_notices else []
    # The result of `sleep` has the time already.
    is_long = now - absence.told_at >= MIN_ABSENCE and absence.reasons != {WaitReason.SLEEP}
    is_news = stretch.style.takes_notices and (changes or is_long or not absence.reasons.isdisjoint(_ALWAYS_TOLD))
    if not (is_news or absence.resumed):
        return
    moment = datetime.fromtimestamp(now, stretch.runtime.zone)
    words = [
        "The owner has resumed this run with a fresh budget. Go on." if absence.resumed else "",
        f"It is now {moment:%A}, {moment.isoformat(timespec='seconds')}.",
        f"You were dormant for {spell_duration(round(now - absence.since))}." if now - absence.since >= 1 else "",
        "These changed meanwhile:" if changes else "",
    ]
    text = "\n".join([stretch.voices.harness(" ".join(filter(None, words))), *changes])
    stretch.recorder.record(NoticeEntry(text=stretch.scrub(text), topic=NoticeTopic.WAKE))


async def _changes(stretch: Stretch, since: float) -> list[str]:
    agent, page = stretch.refresh_agent(), stretch.limits().page_size
    remembered = await stretch.runtime.memory.changes_since(agent, stretch.run.thread, since, stretch.run.id, page // 2)
    tools = stretch.runtime.toolbox(agent).local
    lost = set(stretch.pinned.tools) - set(agent.config.tools)
    return [*remembered, *_tool_changes(stretch.snapshot.prefix.tools, tools, sorted(lost), page // 2)]


def _tool_changes(declared: list[dict[str, Any]], tools: dict[str, Tool], lost: list[str], max_size: int) -> list[str]:
    lines = [f"Your owner has taken away these tools: {', '.join(lost)}."] if lost else []
    for old in declared:
        if (tool := tools.get(old["name"])) and tool.description != old["description"]:
            lines.append(f"The tool {tool.name} now works like this: {tool.description}")
    return [shorten("\n".join(lines), max_size)] if lines else []


def warn_of_limits(stretch: Stretch) -> None:
    """Warn once while a few steps are left, and once more before the last step."""
    allowance, told = stretch.allowance, stretch.transcript.limit_notices
    made = stretch.recorder.steps - allowance.steps_used
    if not made or not stretch.style.takes_notices:
        return
    left = allowance.budget.steps - made
    if left == 1:
        topic, text = NoticeTopic.LAST_STEP, _LAST_STEP
    elif NoticeTopic.LIMIT in told:
        return
    elif left <= STEPS_TO_WRAP_UP:
        topic, text = NoticeTopic.LIMIT, f"You have {left} replies left, this one included. {_WRAP_UP}"
    elif budget.is_nearly_spent(stretch.recorder, stretch.model_info, stretch.max_input()):
        topic, text = NoticeTopic.LIMIT, f"Your budget pays for only about two more replies. {_WRAP_UP}"
    elif (seconds := stretch.timer.check()) < max(
        allowance.budget.seconds / 5, STEPS_TO_WRAP_UP * _step_time(stretch, made)
    ):
        topic, text = NoticeTopic.LIMIT, f"You have {spell_duration(round(seconds))} of working time left. {_WRAP_UP}"
    else:
        return
    if topic not in told:
        stretch.recorder.record(NoticeEntry(text=stretch.voices.harness(text), topic=topic))


def _step_time(stretch: Stretch, steps: int) -> float:
    return (stretch.timer.seconds - stretch.allowance.seconds_used) / steps
