"""The tools through which an agent has other agents do a task."""

import re

from ..definition import Agent
from ..runtime import Runtime
from .base import Context, Tool
from .python.functions import as_tool


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    names = [entry.removeprefix("agent:") for entry in agent.config.tools if entry.startswith("agent:")]
    return [tool_for(name, runtime.agents.get(name)) for name in names]


def tool_for(name: str, subagent: Agent | None) -> Tool:
    async def delegate(ctx: Context, task: str) -> str:
        return ctx.harness.delegate(name, task)

    delegate.__doc__ = (
        f"Have the agent {name} do a task, and get its result. It sees only the task. "
        f"Calls in one reply work side by side. {subagent.config.description if subagent else ''}"
    ).strip()
    return as_tool(delegate, effect="idempotent", group=f"agent:{name}", name=tool_name(name))


def tool_name(agent: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"agent_{agent}")[:64]
