"""Checking and running the calls of a reply. Reads run in parallel, others in order, and no effect happens twice."""

import asyncio
import time
from dataclasses import dataclass

from ...state.common.formatting import spell_duration
from ...state.common.text import encode
from ...state.queue.entries import IntentEntry, ResultEntry
from ...state.types import Effect
from ..tools.base import Arguments, Context, Tool, ToolError, UnknownOutcomeError, parse_arguments
from ..tools.files.read import result_reader
from ..tools.schema import checked_in_time
from .duplicates import find_original
from .harness import CallHarness
from .recorder import Recorder
from .results import Results
from .stretch import Stretch
from .subagents import former_tool
from .transcript import PendingCall
from .waits import Suspend, Wait

MAX_PARALLEL = 32
_COPY = (
    "Not run: this is a duplicate of an earlier call in the same reply, whose result counts for both. "
    "If you really need it done twice, call it again in your next reply."
)
_INTERRUPTED = {
    "unsafe": "The outcome is unknown: the call {} and may or may not have taken effect. Find out if you can. "
    "Another call of this tool will wait for the owner's approval.",
    "local": "The call {} and may be partly done. Look at the workspace before you try again.",
}


@dataclass(slots=True)
class _CheckedCall:
    call: PendingCall
    tool: Tool
    raw_arguments: Arguments
    """The arguments as the model wrote them, which is what the owner approves."""
    arguments: Arguments
    effect: Effect
    approval_request: str | None

    @property
    def is_parallel(self) -> bool:
        return self.effect == "read" or self.tool.group.startswith("agent:")


async def run_next(stretch: Stretch, calls: list[PendingCall]) -> None:
    """Run the next call, or the next group of calls that can run together."""
    group: list[_CheckedCall] = []
    for call in calls[:MAX_PARALLEL]:
        if not (checked := await _check(stretch, call)):
            continue
        request = checked.approval_request
        if group and (request or not checked.is_parallel):
            break
        if request and (refusal := stretch.approvals().ask(call, request, checked.tool.name, checked.raw_arguments)):
            stretch.results.give(call, f"{refusal}\nThe call was not run.", error=True)
            continue
        group.append(checked)
        if not checked.is_parallel:
            break
    if not group:
        return
    stretch.timer.check()
    if (first := group[0]).effect in ("local", "unsafe"):
        stretch.recorder.record(IntentEntry(call=first.call.name, tool=first.tool.name, effect=first.effect))
    await stretch.recorder.commit_before_effect()
    async with stretch.timer.enforced():
        if len(group) == 1:
            waits = [await _run(stretch, first)]
        else:
            waits = await asyncio.gather(*(_run(stretch, checked) for checked in group))
    if any(waits):
        raise Suspend(*filter(None, waits))


async def _check(stretch: Stretch, call: PendingCall) -> _CheckedCall | None:
    """Return the call ready to run, or None if it was given a result without running."""
    assert call.tool_call
    checkpoint = stretch.transcript.checkpoint
    if call.intent:
        _record_interruption(stretch.results, call, call.intent, "was interrupted")
        return None
    try:
        tool = await _find_tool(stretch, call, call.tool_call.name)
        raw = parse_arguments(call.tool_call.arguments)
        arguments = await checked_in_time(tool.validate, raw)
        effect = tool.effect_of(arguments)
        if effect != "read" and stretch.pinned.plan and not checkpoint.planned:
            raise ToolError("Not run. First reply with your plan in plain text, calling no tool.")
        if effect != "read" and tool.group != "memory" and stretch.runtime.secrets.stands_in(encode(raw)):
            raise ToolError("Not run: `[secret …]` only stands for a value that is kept from you. Leave it out.")
        if original := find_original(stretch.transcript.calls, call, tool, effect, stretch.runtime.agents):
            stretch.results.record(
                call, ResultEntry(call=call.name, text=_COPY, error=original.failed, ms=0), repeatable=True
            )
            return None
        if substitute := stretch.executor.substitute(tool.name, effect, checkpoint):
            stretch.results.record(call, ResultEntry(call=call.name, text=substitute.text, canned=substitute.canned))
            return None
        request = None
        if stretch.executor.asks_approval:
            request = await stretch.approvals().request_for(call, tool, effect, raw, stretch.runtime.mcp)
        return _CheckedCall(call, tool, raw, arguments, effect, request)
    except ToolError as error:
        stretch.results.give(call, str(error), error=True)
        return None


async def _find_tool(stretch: Stretch, call: PendingCall, name: str) -> Tool:
    """A tool must be among those that the run began with, and also in the agent's file now."""
    declared = [tool["name"] for tool in stretch.snapshot.prefix.tools]
    if name not in declared:
        if name == "read_file" and stretch.transcript.checkpoint.needs_reader:
            return result_reader()
        raise ToolError(f"There is no tool {name[:80]!r}. You have: {', '.join(declared)}.")
    if tool := await stretch.runtime.toolbox(stretch.refresh_agent()).find(name):
        return tool
    if tool := former_tool(stretch, call, name):
        return tool
    raise ToolError(f"The owner has taken {name} away. Do without it.")


async def _run(stretch: Stretch, checked: _CheckedCall, *, may_retry: bool = True) -> Wait | None:
    """Run a call and record its result, or return the wait that it asks for."""
    call, tool, harness = checked.call, checked.tool, CallHarness(stretch, checked.call)
    key = _idempotency_key(stretch.recorder, call)
    context = Context(stretch.run.thread, stretch.live_agent.workspace, key, harness)
    began, limit = time.monotonic(), asyncio.timeout(tool.timeout)
    try:
        async with limit:
            text, failed = await tool.run(checked.arguments, context), False
    except Suspend as suspension:
        return suspension.waits[0]
    except Exception as error:
        if limit.expired() or isinstance(error, UnknownOutcomeError):
            if may_retry and checked.effect in ("read", "idempotent"):
                return await _run(stretch, checked, may_retry=False)
            how = f"timed out after {spell_duration(tool.timeout)}" if limit.expired() else f"broke off ({error})"
            _record_interruption(stretch.results, call, checked.effect, how)
            return None
        text, failed = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}", True
    if not failed:
        harness.keep_staged()
    entry = ResultEntry(call=call.name, text=text, error=failed, ms=round((time.monotonic() - began) * 1000))
    if harness.for_the_record:
        entry.full_text = stretch.scrub(text + harness.for_the_record)
    entry.files = harness.keep_attachments()
    stretch.results.record(
        call, entry, repeatable=tool.name == "sleep" and not failed, start_only=harness.prefers_start
    )
    return None


def _idempotency_key(recorder: Recorder, call: PendingCall) -> str:
    """A call that repeats an interrupted one gets that one's key, so that its receiver can recognise it."""
    retry_keys, own = recorder.transcript.checkpoint.retry_keys, f"{recorder.run.id}-{call.name}"
    return retry_keys.get(str(call.fingerprint()), own) if retry_keys else own


def _record_interruption(results: Results, call: PendingCall, effect: Effect, how: str) -> None:
    entry = ResultEntry(
        call=call.name,
        text=_INTERRUPTED.get(effect, "The call {}, twice. It is safe to try again.").format(how),
        error=True,
        outcome_unknown=effect == "unsafe",
        retry_key=_idempotency_key(results.recorder, call) if effect in ("idempotent", "unsafe") else None,
    )
    results.record(call, entry)
