"""The tools that an agent's file lists."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..definition import Agent
from . import control
from .base import GROUPS, Tool
from .finish import Finish

if TYPE_CHECKING:
    from ..runtime import Runtime


class Toolbox:
    def __init__(self, agent: Agent, runtime: Runtime) -> None:
        self._agent = agent
        self._runtime = runtime
        self._own: dict[str, Tool] | None = None

    async def tools(self) -> dict[str, Tool]:
        """By the names that the model calls. Raises `ToolError` when an MCP server cannot be asked for its own."""
        if self._own is None:
            self._own = {tool.name: tool for tool in self._build()}
        remote = [tool for spec in self._specs(self._agent.config.tools) for tool in await self._runtime.mcp.pick(spec)]
        return {tool.name: tool for tool in remote} | self._own if remote else self._own

    async def declarations(self, finish: Finish) -> list[dict[str, Any]]:
        listed = [(tool.name, tool.description, tool.parameters) for tool in (await self.tools()).values()]
        return [
            {"name": name, "description": description, "parameters": parameters}
            for name, description, parameters in [*listed, ("finish", finish.description, finish.parameters)]
        ]

    @staticmethod
    def _specs(entries: list[str]) -> list[str]:
        return [entry for entry in entries if entry.startswith("mcp:")]

    def _build(self) -> list[Tool]:
        agent, runtime = self._agent, self._runtime
        listed = agent.config.tools
        offered = [*runtime.memory.tools(agent), *control.tools(), *agent.python_tools.values()]
        if not {"files", *GROUPS["files"]}.isdisjoint(listed):
            from .files.tools import file_tools

            offered = [*file_tools(agent.confinement), *offered]
        if "shell" in listed:
            from .shell import shell_tool

            offered.append(shell_tool(agent.confinement, runtime.secrets))
        if "http" in listed:
            from .http.tool import http_tool

            offered.append(http_tool(agent.config.network, runtime.secrets))
        if "schedule" in listed:
            from .schedule import schedule_tool

            offered.append(schedule_tool(runtime.store, runtime.zone))
        for name in (entry.removeprefix("agent:") for entry in listed if entry.startswith("agent:")):
            other = runtime.agents.get(name)
            offered.append(control.subagent_tool(name, other.config.description if other else ""))
        return [tool for tool in offered if tool.name in listed or tool.group in (*listed, "skills")]
