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
from ....state.common.text import shorten
from ....state.db.store import Store
from ...sandbox.helper.launch import under_helper
from ...sandbox.paths import command_problem
from ..config import McpServerConfig
from . import errors
from .environment import server_environment
from .lax_answers import mend_answers
from .tasks import await_tasks

if TYPE_CHECKING:
    from mcp import Client

MAX_MESSAGE = 32 * 1024 * 1024
KEPT_LOG_BYTES = 16_384
MAX_CAUSE = 2000


class McpConnection:
    """The SDK's client must be entered and left by one task, so `task` holds it open while others call through it."""

    def __init__(self, server: str, config: McpServerConfig, secrets: Secrets, home: Path, store: Store) -> None:
        self._server, self._config, self._secrets, self._home, self._store = server, config, secrets, home, store
        self._client: Client | None = None
        self._start_finished, self._stop = asyncio.Event(), asyncio.Event()
        self._users = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._log = b""
        self._failure: Exception = ConnectionError("it closed the connection")
        self.usable = True
        self.task = asyncio.create_task(self._run())

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator["Client"]:
        """Yield the SDK's client. If the server cannot be reached, this raises the error of its start on entry."""
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await self._start_finished.wait()
            if self._client is None:
                raise self._failure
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

    def _ended(self) -> None:
        if self._client:  # During the start, the SDK reports the end as an error.
            self.retire()

    def close(self) -> None:
        if not self._stop.is_set() and not self._start_finished.is_set():
            self.task.cancel()
        self.usable = False
        self._stop.set()

    def describe_failure(self, error: Exception, *, with_log: bool = True) -> str:
        """Return the cause together with the end of the server's standard error, without secrets."""
        log = self._secrets.scrub(self._log.decode(errors="replace")).strip()[-600:] if with_log else ""
        cause = shorten(self._secrets.scrub(errors.explain(error, self._server, self._config)), MAX_CAUSE)
        return cause + (f"; it last wrote: {log}" if log else "")

    async def _run(self) -> None:
        try:
            await in_thread(importlib.import_module, ".oauth", __package__)  # Loading the SDK takes most of a second.
            deadline = asyncio.get_running_loop().time() + startup_timeout(self._config)
            try:
                await self._hold_open(deadline, legacy=False)
            except Exception as error:
                if self._start_finished.is_set() or not errors.suggests_old_server(error, self._config):
                    raise
                self._log = b""
                try:
                    await self._hold_open(deadline, legacy=True)
                except Exception as second:
                    raise second if errors.needs_credentials(second) else error from None
        except Exception as error:
            self._failure = error
        finally:
            self._client, self.usable = None, False
            self._start_finished.set()

    async def _hold_open(self, deadline: float, *, legacy: bool) -> None:
        """With `legacy`, nothing is sent before the handshake, and a URL is taken for the older transport, SSE."""
        from mcp import Client

        async with contextlib.AsyncExitStack() as stack:
            transport = await (
                self._http_transport(stack, legacy) if self._config.url else self._stdio_transport(stack)
            )
            client = Client(
                transport,
                mode="legacy" if legacy else "auto",
                cache=None,
                middleware=[mend_answers, await_tasks],
                # A result that breaks its own schema must not make a call that worked look failed.
                validate_tool_results=False,
            )
            async with asyncio.timeout_at(deadline):
                self._client = await stack.enter_async_context(client)
            self._start_finished.set()
            await self._stop.wait()

    async def _stdio_transport(self, stack: contextlib.AsyncExitStack) -> Any:
        from mcp import StdioServerParameters
        from mcp.client.stdio import stdio_client

        if problem := command_problem(shlex.join(self._config.command), self._home, ()):
            raise PermissionError(problem)
        env = await in_thread(server_environment, self._config, self._secrets, self._home)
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
                self._ended()

        stack.callback(os.close, read_end)
        loop.add_reader(read_end, read_stderr)
        stack.callback(loop.remove_reader, read_end)
        return open(write_end, "w")

    async def _http_transport(self, stack: contextlib.AsyncExitStack, legacy: bool) -> Any:
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        from .http import McpHttpClient
        from .oauth import oauth_for

        config, secrets, url = self._config, self._secrets, self._config.url or ""
        headers = {name: secrets.get(variable) for name, variable in config.headers_env.items()}
        if config.token_env:
            headers["Authorization"] = f"Bearer {secrets.get(config.token_env)}"
        auth = None if config.has_own_authorization else oauth_for(self._server, config, secrets, self._store)
        client = await in_thread(McpHttpClient, secrets, headers, auth, self._ended if legacy else None)
        if legacy:
            return sse_client(url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_MESSAGE)
        return streamable_http_client(
            url,
            http_client=await stack.enter_async_context(client),
            max_sse_event_size=MAX_MESSAGE,
            keep_open_on_network_error=True,
        )


def startup_timeout(config: McpServerConfig) -> float:
    """Return how long a server may take to start. It may install itself first, however quick its calls are."""
    return max(config.timeout, 30)
