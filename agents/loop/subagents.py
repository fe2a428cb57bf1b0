"""Having another agent do a task, as a sub-agent or a critic, while this run waits."""

from collections.abc import Mapping

from ...state.db.transaction import Tx
from ...state.queue import inbox, runs
from ...state.queue.entries import AnswerEntry, WaitEntry
from ...state.queue.inbox import Arrival, event_data
from ...state.queue.options import Ancestor, RunOptions
from ...state.types import WaitReason
from ..accounts import daily_limits
from ..definition import Agent
from ..tools.base import Tool, ToolError
from ..tools.subagents import tool_for, tool_name
from .stretch import Stretch
from .transcript import PendingCall

MAX_DEPTH = 3


def delegate(stretch: Stretch, call: PendingCall, agent: str, task: str, *, as_critic: bool = False) -> AnswerEntry:
    """Return how the other agent's run ended. The first time, this queues that run and suspends this one."""
    runtime, run = stretch.runtime, stretch.run
    ancestors = [Ancestor(run.number, run.agent), *stretch.options.ancestors]
    agent = runtime.present_name(agent)
    if not _has_delegated(call):
        if not runtime.takes_tasks(agent):
            raise ToolError(f"The agent {agent} is not available.")
        if len(ancestors) > MAX_DEPTH + as_critic:
            raise ToolError(f"Sub-agents go only {MAX_DEPTH} deep. Do this yourself.")
    trigger = f"agent:{run.agent}"
    data = event_data("subagent", trigger, stretch.recorder.now(), body=task)
    options = RunOptions(
        parent_call=call.name,
        ancestors=ancestors,
        daily_limits=daily_limits(runtime.agents, stretch.live_agent, stretch.options.daily_limits),
        is_critic=as_critic,
    )
    arrival = Arrival(agent, trigger, data, thread=data["id"], depth=run.depth, options=options, parent=run.id)
    circular = _can_reach(runtime.agents, agent, {ancestor.agent for ancestor in ancestors})

    def start(tx: Tx) -> None:
        child = inbox.accept(tx, arrival).run_id
        if child and circular:
            runs.open_at_once(tx, child)

    return stretch.recorder.await_answer(call, WaitEntry(reason=WaitReason.SUBAGENT, text=f"waits for {agent}"), start)


def _has_delegated(call: PendingCall) -> bool:
    return WaitReason.SUBAGENT in call.answers or bool(call.wait and call.wait.reason == WaitReason.SUBAGENT)


def former_tool(stretch: Stretch, call: PendingCall, name: str) -> Tool | None:
    """Return the tool for a sub-agent that the file no longer lists: it was renamed, or it already has this task."""
    for former in (entry.removeprefix("agent:") for entry in stretch.pinned.tools if entry.startswith("agent:")):
        agent = stretch.runtime.present_name(former)
        if tool_name(former) == name and (_has_delegated(call) or f"agent:{agent}" in stretch.live_agent.config.tools):
            return tool_for(agent, stretch.runtime.agents.get(agent))
    return None


def _can_reach(agents: Mapping[str, Agent], start: str, wanted: set[str]) -> bool:
    """Whether the agent `start` is one of those wanted, or can call one, however indirectly."""
    reached = [start]
    for name in reached:
        if name in agents:
            reached += [called for called in agents[name].config.called_agents if called not in reached]
    return not wanted.isdisjoint(reached)
