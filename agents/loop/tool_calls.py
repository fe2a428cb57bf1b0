"""Checking and running the calls of a reply: reads side by side, others in order, none with an effect twice."""

import asyncio
import time
from dataclasses import dataclass

from ...state.common.formatting import spell_duration
from ...state.common.text import encode
from ..tools.base import Arguments, Context, Effect, Tool, ToolError, UnknownOutcomeError
from . import results
from .harness import CallHarness
from .stretch import Stretch, Suspend, Wait
from .transcript import PendingCall

MAX_SIDE_BY_SIDE = 32
_CUT_OFF = {
    "unsafe": "The outcome is unknown: the call {} and may or may not have taken effect. Find out if you can. "
    "Another call of this tool will wait for the owner's approval.",
    "local": "The call {} and may be partly done. Look at the workspace before you try again.",
}


@dataclass(slots=True)
class _Job:
    task: PendingCall
    tool: Tool
    arguments: Arguments
    effect: Effect
    approval: str | None
    """What the owner is asked first, if anything."""

    @property
    def side_by_side(self) -> bool:
        return self.effect == "read" or self.tool.group.startswith("agent:")


async def run_calls(stretch: Stretch, tasks: list[PendingCall]) -> None:
    """Run the next call, or the next group of those that can go together."""
    group: list[_Job] = []
    for task in tasks[:MAX_SIDE_BY_SIDE]:
        if not (job := await _check(stretch, task)):
            continue
        if group and (job.approval or not job.side_by_side):
            break
        if job.approval and not _approved(stretch, job):
            continue
        group.append(job)
        if not job.side_by_side:
            break
    if not group:
        return
    stretch.check_time()
    if (first := group[0]).effect in ("local", "unsafe"):
        stretch.record("intent", call=first.task.key, tool=first.tool.name, effect=first.effect)
    await stretch.commit_before_effect()
    async with stretch.on_the_clock():
        if len(group) == 1:
            waits = [await _run(stretch, first)]
        else:
            waits = await asyncio.gather(*(_run(stretch, job) for job in group))
    if any(waits):
        raise Suspend(*filter(None, waits))


async def _check(stretch: Stretch, task: PendingCall) -> _Job | None:
    """The call, ready to run; None if it got its result without running."""
    if task.intent:
        _cut_off(stretch, task, task.intent, "was interrupted")
        return None
    try:
        tool = await _listed(stretch, task)
        written = results.arguments_of(task)
        arguments = tool.validate(written)
        effect = tool.effect_of(arguments)
        if effect != "read" and stretch.config.plan and not stretch.transcript.carried.planned:
            raise ToolError("Not run. First reply with your plan in plain text, calling no tool.")
        if effect != "read" and tool.group != "memory" and stretch.runtime.secrets.stands_in(encode(written)):
            raise ToolError("Not run: `[secret …]` only stands for a value that is kept from you. Leave it out.")
        if _pretended(stretch, task, tool, effect):
            return None
        return _Job(task, tool, arguments, effect, await _approval(stretch, task, tool, effect, written))
    except ToolError as error:
        results.give(stretch, task, str(error), error=True)
        return None


async def _listed(stretch: Stretch, task: PendingCall) -> Tool:
    assert task.call and stretch.setup
    name = task.call.name
    declared = [tool["name"] for tool in stretch.setup.prefix.tools]
    if name not in declared:
        raise ToolError(f"There is no tool {name[:80]!r}. You have: {', '.join(declared)}.")
    # The file as it is now decides, even in the middle of a stretch.
    stretch.agent = stretch.runtime.agents.get(stretch.run.agent, stretch.agent)
    if tool := (await stretch.runtime.toolbox(stretch.agent).tools()).get(name):
        return tool
    raise ToolError(f"The owner has taken {name} away. Do without it.")


def _pretended(stretch: Stretch, task: PendingCall, tool: Tool, effect: Effect) -> bool:
    if canned := stretch.options.get("canned", {}).get(tool.name):
        turn = min(stretch.transcript.carried.canned.get(tool.name, 0), len(canned) - 1)
        results.give(stretch, task, canned[turn], canned=True)
    elif effect != "read" and stretch.options.get("dry_run"):
        results.give(stretch, task, f"Dry run: {tool.name} was not run. Go on as if it had worked.")
    return task.outcome is not None


async def _approval(stretch: Stretch, task: PendingCall, tool: Tool, effect: Effect, written: Arguments) -> str | None:
    if "canned" in stretch.options:
        return None
    if effect != "read" and tool.name in stretch.transcript.carried.doubted:
        return f"{tool.name}({encode(written)}), although an earlier call of it may have taken effect"
    entries = [*(stretch.config.approve or ()), *(stretch.agent.config.approve or ())]
    # A call that was put to the owner stays so, whatever has changed since.
    asked = "approval" in task.answers or (task.wait or {}).get("reason") == "approval"
    if asked or await stretch.runtime.toolbox(stretch.agent).needs_approval(tool, effect, entries):
        return f"{tool.name}({encode(written)})"
    return None


def _approved(stretch: Stretch, job: _Job) -> bool:
    details = {"tool": job.tool.name, "arguments": results.arguments_of(job.task)}
    if refusal := stretch.approval(job.task, job.approval or "", **details):
        results.give(stretch, job.task, f"{refusal}\nThe call was not run.", error=True)
    return not refusal


async def _run(stretch: Stretch, job: _Job, *, again: bool = True) -> Wait | None:
    task, harness = job.task, CallHarness(stretch, job.task)
    context = Context(stretch.event, stretch.run.thread, stretch.agent.workspace, _key(stretch, task), harness)
    began, limit = time.monotonic(), asyncio.timeout(job.tool.timeout)
    try:
        async with limit:
            text, failed = await job.tool.run(job.arguments, context), False
    except Suspend as dormant:
        return dormant.waits[0]
    except Exception as error:
        if limit.expired() or isinstance(error, UnknownOutcomeError):
            if again and job.effect in ("read", "idempotent"):
                return await _run(stretch, job, again=False)
            how = f"timed out after {spell_duration(job.tool.timeout)}" if limit.expired() else f"broke off ({error})"
            _cut_off(stretch, task, job.effect, how)
            return None
        text, failed = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}", True
    for change in () if failed else harness.staged:
        stretch.stage(change)
    ms = round((time.monotonic() - began) * 1000)
    results.give(stretch, task, text, error=failed, ms=ms, repeatable=job.tool.name == "sleep" and not failed)
    return None


def _key(stretch: Stretch, task: PendingCall) -> str:
    unsettled, own = stretch.transcript.carried.unsettled, f"{stretch.run.id}-{task.key}"
    return unsettled.get(str(task.fingerprint()), own) if unsettled else own


def _cut_off(stretch: Stretch, task: PendingCall, effect: str, how: str) -> None:
    key = _key(stretch, task) if effect in ("idempotent", "unsafe") else None
    text = _CUT_OFF.get(effect, "The call {}, twice. It is safe to try again.").format(how)
    results.give(stretch, task, text, error=True, unknown=effect == "unsafe", key=key)
