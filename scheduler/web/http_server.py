"""Sockets and connections. uvicorn speaks HTTP; its own server loop is left out, as that wakes ten times a second."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from ..errors import StartError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

BACKLOG = 4096
HEAD_SECONDS = 10.0
MAX_HEAD = 64 * 1024
# Longer than the usual proxies keep theirs, so that none sends a webhook down a connection that is being closed.
IDLE_SECONDS = 130
CLOSING_SECONDS = 2.0


class _Impatient(HttpToolsProtocol):
    """Hangs up on a client whose request line and headers take too long or never end."""

    _hang_up: asyncio.TimerHandle | None = None
    _head_size: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        in_head = self._head_size is not None
        super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:
            self._start_waiting()
        if in_head and self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self._head_size = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_size = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._stop_waiting()
        super().on_message_complete()

    def _start_waiting(self) -> None:
        self._hang_up = self._hang_up or self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._hang_up:
            self._hang_up.cancel()
            self._hang_up = None


class Listeners:
    def __init__(self) -> None:
        self._state = ServerState()
        self._servers: list[asyncio.Server] = []

    async def open(self, app: "ASGIApp", address: tuple[str, int], setting: str) -> str:
        """Serve `app`, and return the URL at which this machine reaches it."""
        host, port = address
        config = Config(
            app,
            interface="asgi3",
            http=_Impatient,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
        )

        def connection() -> Any:
            return _Impatient(config, self._state, {})

        try:
            server = await asyncio.get_running_loop().create_server(connection, host, port, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartError(f"cannot listen on {host}:{port}: {cause}; set `{setting}` to another address") from error
        self._servers.append(server)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        """Requests in hand get a moment to be answered."""
        for server in self._servers:
            server.close()
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            _, late = await asyncio.wait(self._state.tasks, timeout=CLOSING_SECONDS)
            for task in late:
                task.cancel()
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)
