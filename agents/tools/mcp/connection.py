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
KEPT_LOG_BYTES = 16_384


class McpConnection:
    """The SDK's client must be entered and left by one task, so `task` holds it open while others call through it."""

    def __init__(self, config: McpServerConfig, secrets: Secrets, home: Path) -> None:
        self._config, self._secrets, self._home = config, secrets, home
        self._client: Client | None = None
        self._start_finished, self._stop = asyncio.Event(), asyncio.Event()
        self._users = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._log = b""
        self._failure = "it closed the connection"
        self.usable = True
        self.task = asyncio.create_task(self._run())

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator["Client"]:
        """Yield the SDK's client. Raises `ConnectionError` on entry if the server cannot be reached."""
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await self._start_finished.wait()
            if self._client is None:
                raise ConnectionError(self.describe_failure(self._failure))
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
        if not self._stop.is_set() and not self._start_finished.is_set():
            self.task.cancel()
        self.usable = False
        self._stop.set()

    def describe_failure(self, cause: object) -> str:
        """Return the cause together with the end of the server's standard error, without secrets."""
        log = self._secrets.scrub(self._log.decode(errors="replace")).strip()[-600:]
        return self._secrets.scrub(str(cause)) + (f"; it last wrote: {log}" if log else "")

    async def _run(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                mcp = await in_thread(importlib.import_module, "mcp")  # This takes most of a second.
                transport = await (self._http_transport(stack) if self._config.url else self._stdio_transport(stack))
                # A result that breaks its own schema must not make a call that worked look failed.
                client = mcp.Client(transport, cache=None, validate_tool_results=False)
                async with asyncio.timeout(startup_timeout(self._config)):
                    self._client = await stack.enter_async_context(client)
                self._start_finished.set()
                await self._stop.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._failure = (
                "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
            )
        finally:
            self._client, self.usable = None, False
            self._start_finished.set()

    async def _stdio_transport(self, stack: contextlib.AsyncExitStack) -> Any:
        from mcp import StdioServerParameters
        from mcp.client.stdio import stdio_client

        if problem := command_problem(shlex.join(self._config.command), self._home, ()):
            raise PermissionError(problem)
        env = {"PATH": os.pathsep.join(map(str, path_folders()))}
        env |= {name: self._secrets.get(variable) for name, variable in self._config.env.items()}
        program, *arguments = under_helper([os.path.expanduser(word) for word in self._config.command])
        parameters = StdioServerParameters(command=program, args=arguments, env=env, cwd=self._home)
        with self._capture_stderr(stack) as log:
            return contextlib.nullcontext(await stack.enter_async_context(stdio_client(parameters, errlog=log)))

    def _capture_stderr(self, stack: contextlib.AsyncExitStack) -> TextIO:
        """Return a pipe for the server's standard error, which may hold secrets and so must not join the daemon's.

        When the pipe closes, the server has ended, and the connection is retired.
        """
        loop = asyncio.get_running_loop()
        read_end, write_end = os.pipe()

        def read_stderr() -> None:
            chunk = os.read(read_end, 65536)
            self._log = (self._log + chunk)[-KEPT_LOG_BYTES:]
            if not chunk:
                loop.remove_reader(read_end)
                self.retire()

        stack.callback(os.close, read_end)
        loop.add_reader(read_end, read_stderr)
        stack.callback(loop.remove_reader, read_end)
        return open(write_end, "w")

    async def _http_transport(self, stack: contextlib.AsyncExitStack) -> Any:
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


def startup_timeout(config: McpServerConfig) -> float:
    """Return how long a server may take to start. It may install itself first, however quick its calls are."""
    return max(config.timeout, 30)
