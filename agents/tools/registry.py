"""The tools that one agent's file lists, built on first use."""

import asyncio
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..definition import Agent
from .base import Tool, ToolError
from .built_in import BUILT_INS
from .config import split_spec
from .finish import Finish
from .mcp.servers import Offer

if TYPE_CHECKING:
    from ..runtime import Runtime


class Toolbox:
    def __init__(self, agent: Agent, runtime: "Runtime") -> None:
        self._agent = agent
        self._runtime = runtime
        self._mcp_specs = [entry for entry in agent.config.tools if entry.startswith("mcp:")]

    async def offers(self) -> list[Offer]:
        """Return what each of the agent's MCP servers offers, or last offered if it is down."""
        servers = dict.fromkeys(split_spec(spec)[0] for spec in self._mcp_specs)
        return await asyncio.gather(*map(self._runtime.mcp.offer, servers)) if servers else []

    async def find(self, name: str) -> Tool | None:
        """Return one tool. An MCP server that is down raises `ToolError` only if no other source has the tool."""
        if name in self.local:
            return self.local[name]
        errors = []
        # The name of an MCP tool begins with its server's, so the likely servers are asked first.
        for spec in sorted(self._mcp_specs, key=lambda spec: not name.startswith(split_spec(spec)[0])):
            try:
                if tool := next((tool for tool in await self._runtime.mcp.pick(spec) if tool.name == name), None):
                    return tool
            except ToolError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None

    async def declarations(self, finish: Finish, offers: list[Offer]) -> list[dict[str, Any]]:
        """Return the tools as the model is told of them. Naming one that its server lacks raises `ToolError`."""
        by_server = {offer.server: offer for offer in offers}
        remote = [tool for spec in self._mcp_specs for tool in await by_server[split_spec(spec)[0]].pick(spec)]
        tools = {tool.name: tool for tool in remote} | self.local
        listed = [(tool.name, tool.description, tool.parameters) for tool in tools.values()]
        return [
            {"name": name, "description": description, "parameters": parameters}
            for name, description, parameters in [*listed, ("finish", finish.description, finish.parameters)]
        ]

    @cached_property
    def local(self) -> dict[str, Tool]:
        """The tools that need no MCP server, by name."""
        # `use_skill` needs no listing: an agent has it whenever it has skills.
        listed = {*self._agent.config.tools, "skills"}
        offered: list[Tool] = []
        for built_in in BUILT_INS:
            if built_in.always_asked or not listed.isdisjoint((built_in.group, *built_in.names)):
                offered += import_module(f".{built_in.module}", __package__).make_tools(self._agent, self._runtime)
        return {tool.name: tool for tool in offered if tool.name in listed or tool.group in listed}
