"""One connection to an MCP server, from its start until it is idle, broken or closed."""

import asyncio
import contextlib
import importlib
import os
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ....state.common.blocking import in_thread
from ....state.common.secrets import Secrets
from ...sandbox.helper.launch import under_helper
from ...sandbox.paths import command_problem, path_folders
from ..config import McpServerConfig

if TYPE_CHECKING:
    from mcp import Client

MAX_MESSAGE = 32 * 1024 * 1024
KEPT_OF_LOG = 16_384


class McpConnection:
    """The SDK's client must be entered and left by one task, so a task holds it while others call through it."""

    def __init__(self, config: McpServerConfig, secrets: Secrets, home: Path) -> None:
        self._config, self._secrets, self._home = config, secrets, home
        self._client: Client | None = None
        self._settled, self._stop = asyncio.Event(), asyncio.Event()
        self._users = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._log = b""
        self._failure = "it closed the connection"
        self.usable = True
        self.holder = asyncio.create_task(self._hold())

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator["Client"]:
        """Raises `ConnectionError` on entry if the server cannot be reached."""
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await self._settled.wait()
            if self._client is None:
                raise ConnectionError(self.last_words(self._failure))
            yield self._client
        finally:
            self._users -= 1
            if not self._users:
                delay = self._config.idle if self.usable else 0
                self._idle_timer = asyncio.get_running_loop().call_later(delay, self.close)

    def retire(self) -> None:
        """Take no new calls, and close when those in flight have ended."""
        self.usable = False
        if not self._users:
            self.close()

    def close(self) -> None:
        if not self._stop.is_set() and not self._settled.is_set():
            self.holder.cancel()
        self.usable = False
        self._stop.set()

    def last_words(self, cause: object) -> str:
        log = self._secrets.scrub(self._log.decode(errors="replace")).strip()[-600:]
        return self._secrets.scrub(str(cause)) + (f"; it last wrote: {log}" if log else "")

    async def _hold(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                mcp = await in_thread(importlib.import_module, "mcp")  # Takes most of a second.
                transport = await (self._over_http(stack) if self._config.url else self._over_stdio(stack))
                # A result that breaks its own schema must not make a call that worked look failed.
                client = mcp.Client(transport, cache=None, validate_tool_results=False)
                async with asyncio.timeout(start_time(self._config)):
                    self._client = await stack.enter_async_context(client)
                self._settled.set()
                await self._stop.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._failure = (
                "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
            )
        finally:
            self._client, self.usable = None, False
            self._settled.set()

    async def _over_stdio(self, stack: contextlib.AsyncExitStack) -> Any:
        from mcp import StdioServerParameters
        from mcp.client.stdio import stdio_client

        if problem := command_problem(shlex.join(self._config.command), self._home, ()):
            raise PermissionError(problem)
        env = {"PATH": os.pathsep.join(map(str, path_folders()))}
        env |= {name: self._secrets.get(variable) for name, variable in self._config.env.items()}
        program, *arguments = under_helper([os.path.expanduser(word) for word in self._config.command])
        parameters = StdioServerParameters(command=program, args=arguments, env=env, cwd=self._home)
        with self._catch_log(stack) as log:
            return contextlib.nullcontext(await stack.enter_async_context(stdio_client(parameters, errlog=log)))

    def _catch_log(self, stack: contextlib.AsyncExitStack) -> TextIO:
        """The server's standard error may hold secrets, so it does not join the daemon's. Its end shows a crash."""
        loop = asyncio.get_running_loop()
        reading, writing = os.pipe()

        def keep() -> None:
            chunk = os.read(reading, 65536)
            self._log = (self._log + chunk)[-KEPT_OF_LOG:]
            if not chunk:
                loop.remove_reader(reading)
                self.retire()

        stack.callback(os.close, reading)
        loop.add_reader(reading, keep)
        stack.callback(loop.remove_reader, reading)
        return open(writing, "w")

    async def _over_http(self, stack: contextlib.AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        headers = {name: self._secrets.get(variable) for name, variable in self._config.headers_env.items()}
        if self._config.token_env:
            headers["Authorization"] = f"Bearer {self._secrets.get(self._config.token_env)}"
        timeout = httpx2.Timeout(None, connect=10)
        client = await in_thread(httpx2.AsyncClient, headers=headers, timeout=timeout, trust_env=False)
        return streamable_http_client(
            self._config.url or "",
            http_client=await stack.enter_async_context(client),
            max_sse_event_size=MAX_MESSAGE,
            keep_open_on_network_error=True,
        )


def start_time(config: McpServerConfig) -> float:
    """A server may install itself on its first start, however quick its calls are."""
    return max(config.timeout, 30)
