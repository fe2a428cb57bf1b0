"""Tools from MCP servers. A server starts when it is needed, stops when idle, and starts again after a crash."""

import asyncio
import difflib
import fnmatch
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ....state.common.blocking import in_thread
from ....state.common.secrets import Secrets
from ....state.common.text import encode
from ..base import Arguments, Context, Effect, Tool, ToolError, UnknownOutcomeError
from ..built_in import BUILT_IN_NAMES
from ..config import McpServerConfig
from ..schema import schema_problem, schema_validator
from .connection import McpConnection, startup_timeout

if TYPE_CHECKING:
    from mcp import Client, types

MAX_PAGES = 1000
MAX_TOOLS = 2000


def split_spec(spec: str) -> tuple[str, str]:
    """Split `mcp:git:git_log` or `mcp:git/git_log` into server and tool. The tool is empty for `mcp:git`."""
    server, _, name = re.sub("[:/]", ":", spec.partition(":")[2], count=1).partition(":")
    return server.strip(), name.strip()


class McpServers:
    def __init__(self, configs: dict[str, McpServerConfig], secrets: Secrets, home: Path) -> None:
        self._secrets, self._home = secrets, home
        self._configs = dict(configs)
        self._listings: dict[str, asyncio.Task[dict[str, Tool]]] = {}
        self._current: dict[str, McpConnection] = {}
        self._open: set[McpConnection] = set()

    def configure(self, configs: dict[str, McpServerConfig]) -> None:
        """Take new settings, on the event loop. A server whose settings changed finishes its calls and stops."""
        for server, old in self._configs.items():
            if configs.get(server) != old:
                self._listings.pop(server, None)
                if connection := self._current.pop(server, None):
                    connection.retire()
        self._configs = dict(configs)

    async def close(self) -> None:
        self._configs = {}
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._open), return_exceptions=True)

    async def pick(self, spec: str) -> list[Tool]:
        """Return the tools that an entry of `tools` or `approve` names. The tool's part may be a glob."""
        server, wanted = split_spec(spec)
        listing = await self._listing(server)
        picked = [
            tool for name, tool in listing.items() if not wanted or wanted == tool.name or _matches_any(name, [wanted])
        ]
        if wanted and not picked:
            names = [name[:128] for name in listing]
            nearest = ", ".join(await in_thread(difflib.get_close_matches, wanted, names, n=5, cutoff=0)) or "none"
            raise ToolError(f"The MCP server {server} has no tool {wanted!r}. The nearest: {nearest}.")
        return picked

    def _config(self, server: str) -> McpServerConfig:
        if server not in self._configs:
            raise ToolError(f"There is no [mcp.{server}] in wakeful.toml.")
        return self._configs[server]

    def _connection(self, server: str) -> McpConnection:
        connection = self._current.get(server)
        if connection is None or not connection.usable:
            connection = self._current[server] = McpConnection(self._config(server), self._secrets, self._home)
            self._open = {other for other in self._open if not other.task.done()} | {connection}
        return connection

    async def _listing(self, server: str) -> dict[str, Tool]:
        """Return the server's tools by its own names. Callers share one request, and its result if it worked."""
        config = self._config(server)
        task = self._listings.get(server)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._listings[server] = asyncio.create_task(self._list(server, config))
        return await asyncio.shield(task)

    async def _list(self, server: str, config: McpServerConfig) -> dict[str, Tool]:
        connection = self._connection(server)
        try:
            async with connection.use() as client, asyncio.timeout(startup_timeout(config)):
                listed = await _all_pages(client)
        except Exception as error:
            connection.retire()
            cause = self._secrets.scrub(str(error)) or "it did not answer in time"
            raise ToolError(f"The MCP server {server} cannot be reached: {cause}") from error
        names = {entry.name for entry in listed}
        return await in_thread(lambda: {entry.name: self._tool(server, config, entry, names) for entry in listed})

    def _tool(self, server: str, config: McpServerConfig, entry: "types.Tool", siblings: set[str]) -> Tool:
        async def run(arguments: Arguments, context: Context) -> str:
            return await self._call(server, entry.name, arguments, context.idempotency_key)

        effect: Effect = "idempotent" if _matches_any(entry.name, config.idempotent) else "unsafe"
        schema = {"type": "object", "properties": {}} | entry.input_schema
        return Tool(
            name=_portable_name(server, entry.name, siblings),
            description=entry.description or entry.title or entry.name,
            parameters=schema,
            # If the schema is faulty, only the server can validate the arguments.
            validate=dict if schema_problem(schema) else schema_validator(schema),
            run=run,
            effect="read" if _matches_any(entry.name, config.read) else effect,
            # The call's own timeout comes first, since it knows whether anything was sent.
            timeout=startup_timeout(config) + config.timeout + 5,
            group=f"mcp:{server}",
        )

    async def _call(self, server: str, name: str, arguments: Arguments, key: str, *, may_retry: bool = True) -> str:
        timeout, connection = self._config(server).timeout, self._connection(server)
        sent = False
        try:
            async with connection.use() as client, asyncio.timeout(timeout):
                sent = True
                result = await client.call_tool(name, arguments, meta={"wakeful/idempotency-key": key})
        except Exception as error:
            if not sent:
                raise ToolError(f"The MCP server {server} cannot be reached, so nothing was done: {error}") from error
            if _was_refused(error):
                raise ToolError(f"The MCP server {server} refused the call: {error}") from error
            connection.retire()  # The server may be hung or gone, so the next call gets a new connection.
            if _never_arrived(error):
                if may_retry:
                    return await self._call(server, name, arguments, key, may_retry=False)
                raise ToolError(f"The MCP server {server} cannot be reached, so nothing was done: {error}") from error
            cause = (
                f"no answer within {timeout:g}s"
                if isinstance(error, TimeoutError)
                else connection.describe_failure(error)
            )
            raise UnknownOutcomeError(f"the MCP server {server} failed during the call: {cause}") from error
        if result.is_error:
            raise ToolError(_text(result))
        return _text(result)


async def _all_pages(client: "Client") -> list["types.Tool"]:
    listed, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        listed += page.tools
        if len(listed) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return listed
    raise ValueError(f"it lists more than {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")


def _was_refused(error: Exception) -> bool:
    """Whether the server itself sent the error. The SDK gives the two excluded codes to lost or garbled answers."""
    from mcp import MCPError, types

    return type(error) is MCPError and error.code not in (types.INTERNAL_ERROR, types.PARSE_ERROR)


def _never_arrived(error: Exception) -> bool:
    import httpx2
    from mcp.shared.exceptions import SessionNotFoundError

    cause = error.__cause__
    # A failed GET is an attempt to resume the answer to a call that did arrive.
    unconnected = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
    return unconnected or isinstance(error, SessionNotFoundError)


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _portable_name(server: str, name: str, siblings: set[str]) -> str:
    """Return `SERVER_TOOL`, so that servers never clash, in the characters and length that every provider takes."""
    already_prefixed = name.startswith(f"{server}_") and name.removeprefix(f"{server}_") not in siblings
    full_name = name if already_prefixed else f"{server}_{name}"
    safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", full_name)
    if safe_name == full_name and len(full_name) <= 64 and full_name not in BUILT_IN_NAMES:
        return full_name
    return f"{safe_name[:57]}_{hashlib.sha256(full_name.encode()).hexdigest()[:6]}"


def _text(result: "types.CallToolResult") -> str:
    parts = [_block_text(block) for block in result.content]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        parts.append(encode(result.structured_content))
    return "\n".join(parts) or "[No content.]"


def _block_text(block: "types.ContentBlock") -> str:
    match block.type:
        case "text":
            return block.text
        case "resource":
            return getattr(block.resource, "text", f"[Binary resource {block.resource.uri}, which cannot be shown.]")
        case "resource_link":
            return f"[Resource {block.name}: {block.uri}]"
        case _:
            return f"[{block.mime_type} content, which cannot be shown.]"
