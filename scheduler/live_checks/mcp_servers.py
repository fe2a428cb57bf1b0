"""Starts each MCP server and lists its tools. No tool is called, since any might have an effect."""

from collections.abc import Iterator
from functools import partial

from ...agents.loop.approvals import Rule
from ...agents.runtime import Runtime
from ...agents.tools.base import ToolError
from ...agents.tools.config import split_spec
from ..formatting import pluralise
from ..home.loader import Home
from .outcome import LiveCheck, LiveCheckError


def checks(home: Home, runtime: Runtime) -> Iterator[LiveCheck]:
    for server in home.settings.mcp:
        yield LiveCheck("mcp", server, ("mcp", server), partial(_list_tools, runtime, server))


async def _list_tools(runtime: Runtime, server: str) -> str:
    offer = await runtime.mcp.offer(server)
    if offer.failure:
        raise LiveCheckError(offer.failure)
    unknown = []
    for agent in runtime.agents.values():
        guarded = [Rule.parse(text).target for text in agent.config.approve or ()]
        for key, specs in (("tools", agent.config.tools), ("approve", guarded)):
            for spec in (spec for spec in specs if spec.startswith("mcp:") and split_spec(spec)[0] == server):
                try:
                    await offer.pick(spec)
                except ToolError as error:
                    unknown.append(f"{error} Correct `{key}` of the agent {agent.name}.")
    if unknown:
        raise LiveCheckError(" ".join(unknown))
    return f"lists {pluralise(len(offer.tools), 'tool')}"
