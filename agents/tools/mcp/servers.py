"""Tools from MCP servers. A server starts when it is needed, stops when idle, and starts again after a crash."""

import asyncio
import contextlib
import difflib
import fnmatch
from pathlib import Path
from typing import NamedTuple

from ....state.common.blocking import in_thread
from ....state.common.secrets import Secrets
from ....state.db.store import Store
from ....state.tools import listings
from .. import reading
from ..base import Arguments, Context, Effect, Tool, ToolError, UnknownOutcomeError
from ..built_in import BUILT_IN_NAMES
from ..config import McpServerConfig, split_spec
from ..schema import schema_problem, schema_validator
from . import errors, schemas
from .connection import McpConnection, startup_timeout
from .listing import ListedTool, Listing, fetch_listing, source_of
from .results import RenderedResult
from .tasks import AS_TASK

RETRY_WAIT = 5.0
"""How long a run's start waits for a server whose last listing failed. The attempt goes on without the run."""


class Offer(NamedTuple):
    """A server's tools and instructions. If it is down, they are those that it last gave, if any."""

    server: str
    tools: dict[str, Tool]
    """The tools by the server's own names."""
    instructions: str = ""
    failure: str | None = None

    async def pick(self, spec: str) -> list[Tool]:
        """Return the tools that an entry of `tools` or `approve` names. The tool's part may be a glob."""
        wanted = split_spec(spec)[1]
        picked = [
            tool for name, tool in self.tools.items() if not wanted or wanted == tool.name or _matches(name, [wanted])
        ]
        if wanted and not picked and not self.failure:
            names = [name[:128] for name in self.tools]
            nearest = ", ".join(await in_thread(difflib.get_close_matches, wanted, names, n=5, cutoff=0)) or "none"
            raise ToolError(f"The MCP server {self.server} has no tool {wanted!r}. The nearest: {nearest}.")
        return picked


class McpServers:
    def __init__(self, configs: dict[str, McpServerConfig], secrets: Secrets, home: Path, store: Store) -> None:
        self._secrets, self._home, self._store = secrets, home, store
        self._configs = dict(configs)
        self._listings: dict[str, asyncio.Task[Offer]] = {}
        self._last_failures: dict[str, Offer] = {}
        self._current: dict[str, McpConnection] = {}
        self._open: set[McpConnection] = set()

    def configure(self, configs: dict[str, McpServerConfig]) -> None:
        """Take new settings, on the event loop. A server whose settings changed finishes its calls and stops."""
        for server, old in self._configs.items():
            if configs.get(server) != old:
                self._listings.pop(server, None)
                self._last_failures.pop(server, None)
                if connection := self._current.pop(server, None):
                    connection.retire()
        self._configs = dict(configs)

    async def close(self) -> None:
        self._configs = {}
        for connection in self._open:
            connection.close()
        for listing in self._listings.values():
            listing.cancel()
        tasks = [*self._listings.values(), *(connection.task for connection in self._open)]
        await asyncio.gather(*tasks, return_exceptions=True)

    async def offer(self, server: str) -> Offer:
        """Return what a run begins with. A server that is down raises nothing, and holds up only the first run."""
        listing, failed = self._listing(server), self._last_failures.get(server)
        if failed:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.shield(listing), RETRY_WAIT)
            return failed
        return listing.result() if listing.done() else await asyncio.shield(listing)

    async def pick(self, spec: str) -> list[Tool]:
        """Return the tools that an entry names, or raise `ToolError` if their server cannot list them."""
        offer = await asyncio.shield(self._listing(split_spec(spec)[0]))
        if offer.failure:
            raise ToolError(offer.failure)
        return await offer.pick(spec)

    def _config(self, server: str) -> McpServerConfig:
        if server not in self._configs:
            raise ToolError(f"There is no [mcp.{server}] in wakeful.toml.")
        return self._configs[server]

    def _connection(self, server: str) -> McpConnection:
        connection = self._current.get(server)
        if connection is None or not connection.usable:
            connection = McpConnection(server, self._config(server), self._secrets, self._home, self._store)
            self._current[server] = connection
            self._open = {other for other in self._open if not other.task.done()} | {connection}
        return connection

    def _listing(self, server: str) -> asyncio.Task[Offer]:
        """Callers share one request, and its result if it worked."""
        config, task = self._config(server), self._listings.get(server)
        if task is None or (task.done() and (task.cancelled() or task.exception() or task.result().failure)):
            task = self._listings[server] = asyncio.create_task(self._list(server, config, self._connection(server)))
        return task

    async def _list(self, server: str, config: McpServerConfig, connection: McpConnection) -> Offer:
        source, failure = source_of(config), None
        stored = await self._store.read(listings.find, server, source)
        try:
            async with connection.use() as client, asyncio.timeout(startup_timeout(config)):
                listing = await fetch_listing(client)
        except Exception as error:
            connection.retire()
            failure = f"The MCP server {server} cannot be reached: {connection.describe_failure(error)}"
            listing = Listing.from_json(stored) if stored else Listing()
        else:
            body = await in_thread(listing.to_json)
            if self._secrets.occur_in(body):
                listing = Listing.model_validate(self._secrets.scrub_all(listing.model_dump(by_alias=False)))
                body = listing.to_json()
            if body != stored:
                await self._store.write(listings.save, server, source, body)
        names = {entry.name for entry in listing.tools}
        tools = await in_thread(lambda: {each.name: self._tool(server, config, each, names) for each in listing.tools})
        offer = Offer(server, tools, listing.instructions, failure)
        if self._configs.get(server) == config:
            self._last_failures.pop(server, None)
            if failure:
                self._last_failures[server] = offer
        return offer

    def _tool(self, server: str, config: McpServerConfig, entry: ListedTool, siblings: set[str]) -> Tool:
        declared, renamed = schemas.for_providers(entry.parameters)
        # If Python cannot use the schema, only the server can validate the arguments.
        check = dict if schema_problem(entry.parameters) else schema_validator(entry.parameters)

        def original(arguments: Arguments) -> Arguments:
            return {renamed.get(name, name): value for name, value in arguments.items()}

        async def run(arguments: Arguments, context: Context) -> str:
            return await self._call(server, entry, arguments, context)

        effect: Effect = "idempotent" if _matches(entry.name, config.idempotent) else "unsafe"
        return Tool(
            name=_tool_name(server, entry.name, siblings),
            description=entry.description or entry.name,
            parameters=declared,
            validate=lambda arguments: check(original(arguments)),
            run=run,
            effect="read" if _matches(entry.name, config.read) else effect,
            # The call's own timeout comes first, since it knows whether anything was sent.
            timeout=startup_timeout(config) + config.timeout + reading.TIMEOUT,
            group=f"mcp:{server}",
        )

    async def _call(
        self, server: str, tool: ListedTool, arguments: Arguments, context: Context, *, retry: bool = True
    ) -> str:
        timeout, connection = self._config(server).timeout, self._connection(server)
        meta, sent = {"wakeful/idempotency-key": context.idempotency_key}, False
        meta |= {AS_TASK: "yes"} if tool.as_task else {}
        try:
            async with connection.use() as client, asyncio.timeout(timeout):
                sent = True
                result = await client.call_tool(tool.name, arguments, meta=meta)  # pyright: ignore[reportArgumentType]
        except Exception as error:
            refused = sent and errors.was_refused(error)
            cause = connection.describe_failure(error, with_log=not refused)
            if errors.needs_credentials(error):
                context.harness.warn(f"mcp:{server}", f"The MCP server {server} refused a call: {cause}")
            if refused:
                raise ToolError(f"The MCP server {server} answered with an error: {cause}") from error
            connection.retire()  # The server may be hung or gone, so the next call gets a new connection.
            if sent and not errors.never_arrived(error):
                cause = f"no answer within {timeout:g}s" if isinstance(error, TimeoutError) else cause
                raise UnknownOutcomeError(f"the MCP server {server} failed during the call: {cause}") from error
            if sent and retry:
                return await self._call(server, tool, arguments, context, retry=False)
            raise ToolError(f"The MCP server {server} cannot be reached, so nothing was done: {cause}") from error
        rendered = await in_thread(RenderedResult, result, context.harness)
        if result.is_error:
            raise ToolError(rendered.text)
        return rendered.text


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _tool_name(server: str, name: str, siblings: set[str]) -> str:
    """Return `SERVER_TOOL`, so that servers never clash."""
    already_prefixed = name.startswith(f"{server}_") and name.removeprefix(f"{server}_") not in siblings
    full_name = name if already_prefixed else f"{server}_{name}"
    return schemas.portable_name(full_name, r"[^A-Za-z0-9_-]", is_taken=full_name in BUILT_IN_NAMES)
