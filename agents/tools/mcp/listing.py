"""What an MCP server offers. The latest listing is stored, so that an outage changes no prompt."""

import hashlib
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ....state.common.text import encode
from ....state.stored import Stored, key
from ..config import McpServerConfig
from .tasks import AS_TASK

if TYPE_CHECKING:
    from mcp import Client

MAX_PAGES = 1000
MAX_TOOLS = 2000


class ListedTool(Stored):
    name: Annotated[str, key("name")]
    description: Annotated[str, key("description")] = ""
    parameters: Annotated[dict[str, Any], key("parameters")]
    as_task: Annotated[bool, key("task")] = False


class Listing(Stored):
    instructions: Annotated[str, key("instructions")] = ""
    tools: Annotated[list[ListedTool], key("tools")] = Field(default_factory=list)


def source_of(config: McpServerConfig) -> str:
    """Return a digest of which server the settings name. A listing from another source does not count."""
    return hashlib.sha256(encode([config.command, config.url]).encode()).hexdigest()[:24]


async def fetch_listing(client: "Client") -> Listing:
    from mcp import MCPError, types

    listing, cursor, seen_cursors = Listing(instructions=(client.instructions or "").strip(), tools=[]), None, set()
    while len(listing.tools) <= MAX_TOOLS and len(seen_cursors) < MAX_PAGES:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and cursor is None:  # It has only prompts or resources.
                return listing
            raise
        listing.tools += [
            ListedTool(
                name=tool.name,
                description=tool.description or "",
                parameters=tool.input_schema,
                as_task=bool((tool.meta or {}).get(AS_TASK)),
            )
            for tool in page.tools
        ]
        if (not (cursor := page.next_cursor) or cursor in seen_cursors) and len(listing.tools) <= MAX_TOOLS:
            return listing
        seen_cursors.add(cursor)
    raise ValueError(f"it lists more than {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")
