"""What the daemon serves. Webhooks and health are answered here, ahead of any framework."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ...state.store import Store, UnavailableError
from .listening import Listeners

if TYPE_CHECKING:
    from ..home.loader import Home

PROBE_SECONDS = 2.0


class WebServer:
    def __init__(self, store: Store, home: Callable[[], "Home"], webhooks: ASGIApp, ready: Callable[[], bool]) -> None:
        self.url = ""
        self._store, self._home, self._webhooks, self._ready = store, home, webhooks, ready
        self._listeners = Listeners()

    async def start(self) -> None:
        self.url = await self._listeners.open(self._serve, self._home().settings.address, "listen")

    async def close(self) -> None:
        await self._listeners.close()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path.startswith("/hooks/"):
            app = self._webhooks
        elif path == "/healthz":
            app = JSONResponse({"status": "alive"})
        elif path == "/readyz":
            app = await self._readiness()
        else:
            app = JSONResponse({"error": "there is nothing at this address"}, 404)
        await app(scope, receive, send)

    async def _readiness(self) -> JSONResponse:
        if not self._ready():
            return JSONResponse({"status": "the triggers are not armed"}, 503)
        if self._store.outage or not await self._database_answers():
            return JSONResponse({"status": "the database is unavailable"}, 503)
        return JSONResponse({"status": "ready"})

    async def _database_answers(self) -> bool:
        try:
            await asyncio.wait_for(self._store.try_read(lambda tx: tx.value("SELECT 1")), PROBE_SECONDS)
        except (UnavailableError, TimeoutError):
            return False
        return True
