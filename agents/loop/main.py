"""The agent loop. Each iteration reads the transcript and takes the next action."""

from ...state.common.formatting import spell_duration
from ...state.queue import leases
from ...state.queue.entries import NoticeEntry, WaitEntry
from ...state.types import EndReason, RunStatus, StopReason, WaitReason
from . import budget, compaction, finish, model_call, notices, opening, precheck, tool_calls
from .results import STOP_AT_REPEATS
from .stretch import Stretch
from .transcript import PendingCall, Transcript
from .waits import EndRun, Suspend, Wait

_UNUSABLE_REPLY = {
    StopReason.TRUNCATED: "Your reply was cut off at the output limit, so nothing in it was run. "
    "Work in smaller pieces.",
    StopReason.REFUSED: "Your reply was refused, so nothing in it was run. "
    "If the job cannot be done, finish as failed.",
    StopReason.EMPTY: "Your reply was empty. Call a tool, or call finish.",
    StopReason.PAUSED: "Your reply was paused, so nothing in it was run. Go on.",
    StopReason.MALFORMED: "Your reply held no valid tool call, so nothing in it was run. Make the call again through "
    "the tool-calling interface, not as text. To give a result, call finish.",
    StopReason.INTERRUPTED: "Your reply broke off, so nothing in it was run. Try again.",
}


async def work(stretch: Stretch) -> None:
    """Go on with a claimed run until it ends or waits, or the daemon stops."""
    recorder, transcript = stretch.recorder, stretch.transcript
    try:
        await stretch.restore()
        options = stretch.options
        if not recorder.steps:
            stretch.follow_trigger()
        if stretch.options.when and transcript.precheck is None and stretch.executor.runs_precheck:
            await precheck.run(stretch, stretch.options.when)
        await _begin(stretch)
        if transcript.prompt and not recorder.steps:
            await opening.renew_prompt(stretch, request_changed=stretch.options is not options)
        while (transcript.unanswered or not stretch.runtime.draining) and not stretch.is_being_renamed:
            _stop_if_looping(transcript)
            if transcript.prompt is None:
                await opening.first_prompt(stretch)
            elif transcript.unanswered:
                await _act(stretch)
            else:
                await _next_step(stretch)
        await recorder.commit(lambda tx: leases.release(tx, stretch.run))
    except Suspend as suspension:
        await recorder.suspend(suspension.waits)
    except EndRun as end:
        if end.ending.status == RunStatus.DONE and stretch.executor.is_real:
            precheck.confirm(recorder)
        await recorder.end(end.ending)


async def _begin(stretch: Stretch) -> None:
    transcript = stretch.transcript
    if transcript.checkpoint.allowance is None:
        budget.grant(stretch.recorder, stretch.live_agent.config, stretch.timer.seconds)
    else:
        budget.follow_file(stretch.recorder, stretch.allowance, stretch.live_agent.config)
    stretch.timer.allow(stretch.allowance)
    await model_call.prepare(stretch.runtime.models, stretch.models[0], stretch.timer)


async def _next_step(stretch: Stretch) -> None:
    _enforce_step_limits(stretch)
    if compaction.is_due(stretch):
        await compaction.compact(stretch)
        return
    if stretch.recorder.steps:
        await notices.tell_after_wait(stretch)
        notices.warn_of_limits(stretch)
    await model_call.take_step(stretch)


async def _act(stretch: Stretch) -> None:
    """Do the next thing that the last reply asks for. `finish` goes last."""
    transcript, plan = stretch.transcript, stretch.pinned.plan
    reply, first = transcript.reply, transcript.unanswered[0]
    assert reply
    if reply.stop != StopReason.COMPLETE:
        advice = "\n".join(filter(None, (stretch.voices.harness(_UNUSABLE_REPLY[reply.stop]), reply.problem)))
        for call in list(transcript.unanswered):
            stretch.results.give(call, advice, error=True)
    elif plan and not transcript.checkpoint.planned and (not first.tool_call or (plan is True and reply.text.strip())):
        _take_plan(stretch, first, reply.text)
    elif calls := [call for call in transcript.unanswered if call.tool_call and call.tool_call.name != "finish"]:
        await tool_calls.run_next(stretch, calls)
    else:
        await finish.finish(stretch, first)


def _take_plan(stretch: Stretch, call: PendingCall, plan: str) -> None:
    if call.tool_call:  # The plan came with the first calls, which can now run.
        stretch.recorder.record(NoticeEntry(planned=True))
        return
    asks = stretch.pinned.plan == "approve" and stretch.executor.is_real
    if asks and (refusal := stretch.approvals().ask(call, f"the plan: {plan}", "plan", {"plan": plan})):
        stretch.results.give(call, f"{refusal}\nReply with another plan, or finish as failed.")
    else:
        text = stretch.voices.harness("Now carry out the plan.")
        stretch.results.record(call, NoticeEntry(call=call.name, text=text, planned=True))


def _stop_if_looping(transcript: Transcript) -> None:
    if transcript.repeats() >= STOP_AT_REPEATS:
        detail = f"it did the same {STOP_AT_REPEATS} times with the same result"
        raise EndRun(RunStatus.STOPPED, EndReason.REPETITION, detail)


def _enforce_step_limits(stretch: Stretch) -> None:
    allowance, pace = stretch.allowance, stretch.pinned.stretch
    if stretch.recorder.steps - allowance.steps_used >= allowance.budget.steps:
        steps = f"{allowance.budget.steps} step{'' if allowance.budget.steps == 1 else 's'}"
        detail = f"it reached its limit of {steps} without finishing; raise budget.steps in its file"
        raise EndRun(RunStatus.STOPPED, EndReason.STEPS, detail)
    if pace and stretch.transcript.checkpoint.steps_since_rest >= pace.steps and stretch.executor.is_real:
        text, until = f"rests for {spell_duration(pace.rest)}", stretch.recorder.now() + pace.rest
        raise Suspend(Wait(WaitEntry(reason=WaitReason.REST, text=text, until=until)))
