"""Listens on sockets and serves ASGI apps with uvicorn's HTTP protocol.

`uvicorn.Server` is not used: it wakes ten times a second while idle, takes over the process's signals, and puts no
limit on how long or how large a request's headers may be. The two classes used instead are not in uvicorn's documented
API, so its version is bounded, and `test_http_server.py` checks what this module assumes about them.
"""

import asyncio
import os
from typing import TYPE_CHECKING

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from ..errors import StartError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

BACKLOG = 4096
HEADER_TIMEOUT = 10.0
MAX_HEADER_BYTES = 64 * 1024
# Common proxies drop idle connections sooner, so none of them sends a webhook on a connection that is being closed.
KEEP_ALIVE_TIMEOUT = 130
SHUTDOWN_TIMEOUT = 2.0


class _HeaderLimitsProtocol(HttpToolsProtocol):
    """Disconnects a client whose request line and headers take too long or grow too large."""

    _timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None
    """How many bytes of headers have come after the first chunk, or None while no headers are being read."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        was_in_headers = self._header_bytes is not None
        super().data_received(data)
        # No request is being answered, so this is part of the next headers, or of a body that nobody will read.
        if self.cycle is None or self.cycle.response_complete:
            self._start_timer()
        if was_in_headers and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._cancel_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._cancel_timer()
        super().on_message_complete()

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(HEADER_TIMEOUT, self.transport.abort)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Listeners:
    """The daemon's listening sockets and their open connections."""

    def __init__(self) -> None:
        self._state = ServerState()
        self._servers: list[asyncio.Server] = []

    async def open(self, app: "ASGIApp", address: tuple[str, int], setting: str) -> str:
        """Serve `app`, and return the URL at which this machine reaches it.

        `setting` is the key that gave the address. It is named in the `StartError` if the address cannot be used.
        """
        host, port = address
        config = Config(
            app,
            interface="asgi3",
            http=_HeaderLimitsProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_TIMEOUT,
        )

        def new_protocol() -> asyncio.Protocol:
            return _HeaderLimitsProtocol(config, self._state, app_state={})

        try:
            server = await asyncio.get_running_loop().create_server(new_protocol, host, port, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartError(f"cannot listen on {host}:{port}: {cause}; set `{setting}` to another address") from error
        self._servers.append(server)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        """Stop listening, give the requests in progress a moment to finish, and then close every connection."""
        for server in self._servers:
            server.close()
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            _, unfinished = await asyncio.wait(self._state.tasks, timeout=SHUTDOWN_TIMEOUT)
            for task in unfinished:
                task.cancel()
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)
