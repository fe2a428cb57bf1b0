"""The loop. Each turn of it makes the one move that the journal calls for."""

from ...state.common.formatting import spell_duration
from ...state.queue import leases
from ..prompt import token_limits
from . import budget, compaction, finish, model_call, opening, precheck, results, tool_calls
from .stretch import EndRun, Stretch, Suspend, Wait
from .transcript import PendingCall

_UNUSABLE = {
    "cut": "Your reply was cut off at the output limit, so nothing in it was run. Work in smaller pieces.",
    "refused": "Your reply was refused, so nothing in it was run. If the job cannot be done, finish as failed.",
    "empty": "Your reply was empty. Call a tool, or call finish.",
    "paused": "Your reply was paused, so nothing in it was run. Go on.",
}


async def work(stretch: Stretch) -> None:
    """Go on with a claimed run until it ends or waits, or the daemon stops."""
    try:
        await stretch.restore()
        if precheck.is_due(stretch):
            await precheck.check(stretch)
        await _begin(stretch)
        transcript = stretch.transcript
        while transcript.open or not stretch.runtime.draining:
            _stop_a_loop(stretch)
            if transcript.setup is None:
                await opening.wake(stretch)
            elif transcript.open:
                await _act(stretch)
            else:
                _keep_to_steps(stretch)
                await (compaction.compact if compaction.is_due(stretch) else model_call.ask_model)(stretch)
        await stretch.commit(lambda tx: leases.release(tx, stretch.run))
    except Suspend as dormant:
        await stretch.park(dormant.waits)
    except EndRun as ended:
        if ended.ending.status == "done":
            precheck.keep(stretch)
        await stretch.end(ended.ending)


async def _begin(stretch: Stretch) -> None:
    transcript = stretch.transcript
    if transcript.carried.allowance is None:
        budget.allow(stretch)
        if transcript.reply and not transcript.open:
            stretch.record("notice", text="The owner has resumed this run with a fresh budget. Go on.")
    await model_call.prepare(stretch, token_limits.models_of(stretch)[0])


async def _act(stretch: Stretch) -> None:
    """Do the next thing that the last reply asks for. `finish` goes last."""
    transcript, plan = stretch.transcript, stretch.config.plan
    reply, first = transcript.reply, transcript.open[0]
    assert reply
    if reply.stop != "complete":
        for task in list(transcript.open):
            results.give(stretch, task, _UNUSABLE[reply.stop], error=True)
    elif plan and not transcript.carried.planned and (not first.call or (plan is True and reply.text.strip())):
        _take_plan(stretch, first, reply.text)
    elif calls := [task for task in transcript.open if task.call and task.call.name != "finish"]:
        await tool_calls.run_calls(stretch, calls)
    else:
        await finish.finish(stretch, first)


def _take_plan(stretch: Stretch, task: PendingCall, plan: str) -> None:
    if task.call:
        stretch.record("notice", planned=True)
        return
    asks = stretch.config.plan == "approve" and not stretch.options.get("dry_run")
    if asks and (refusal := stretch.approval(task, f"the plan: {plan}", tool="plan", arguments={"plan": plan})):
        results.give(stretch, task, f"{refusal}\nReply with another plan, or finish as failed.")
    else:
        results.give(stretch, task, "Now carry out the plan.", planned=True)


def _stop_a_loop(stretch: Stretch) -> None:
    if stretch.transcript.repeats() >= results.STOP_AT:
        raise EndRun("stopped", "repetition", f"it did the same {results.STOP_AT} times with the same result")


def _keep_to_steps(stretch: Stretch) -> None:
    if stretch.steps - stretch.allowance.get("steps", 0) >= stretch.budget.steps:
        raise EndRun("stopped", "steps", f"it reached its limit of {stretch.budget.steps} steps")
    pace = stretch.config.stretch
    if pace and stretch.transcript.carried.steps_since_rest >= pace.steps and not stretch.options.get("dry_run"):
        raise Suspend(Wait("rest", f"rests for {spell_duration(pace.rest)}", stretch.now() + pace.rest))
