"""The tools that one agent's file lists, built on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..definition import Agent
from .base import Tool
from .built_in import BUILT_INS
from .finish import Finish

if TYPE_CHECKING:
    from ..runtime import Runtime


class Toolbox:
    def __init__(self, agent: Agent, runtime: "Runtime") -> None:
        self._agent = agent
        self._runtime = runtime
        self._local: dict[str, Tool] | None = None

    async def tools(self) -> dict[str, Tool]:
        """Return the tools by the names that the model calls. An MCP server that cannot be asked raises `ToolError`."""
        if self._local is None:
            self._local = {tool.name: tool for tool in self._build_local()}
        specs = [entry for entry in self._agent.config.tools if entry.startswith("mcp:")]
        remote = [tool for spec in specs for tool in await self._runtime.mcp.pick(spec)]
        return {tool.name: tool for tool in remote} | self._local if remote else self._local

    async def declarations(self, finish: Finish) -> list[dict[str, Any]]:
        listed = [(tool.name, tool.description, tool.parameters) for tool in (await self.tools()).values()]
        return [
            {"name": name, "description": description, "parameters": parameters}
            for name, description, parameters in [*listed, ("finish", finish.description, finish.parameters)]
        ]

    def _build_local(self) -> list[Tool]:
        # `use_skill` needs no listing: an agent has it whenever it has skills.
        listed = {*self._agent.config.tools, "skills"}
        offered: list[Tool] = []
        for built_in in BUILT_INS:
            if built_in.always_asked or not listed.isdisjoint((built_in.group, *built_in.names)):
                offered += import_module(f".{built_in.module}", __package__).make_tools(self._agent, self._runtime)
        return [tool for tool in offered if tool.name in listed or tool.group in listed]
