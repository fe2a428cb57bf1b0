"""The daemon's web server. Webhooks and health checks are routed here, without FastAPI."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ...state.db.store import Store, UnavailableError
from ...state.queries import metrics
from ..admin.tokens import TOKEN_VARIABLE, owner_token
from .http_server import Listeners

if TYPE_CHECKING:
    from ..home.loader import Home

PROBE_SECONDS = 2.0
_PUBLIC = ("/hooks/", "/approve/", "/static/")
_HEALTH = ("/healthz", "/readyz")
log = structlog.get_logger()


class WebServer:
    def __init__(self, store: Store, home: Callable[[], "Home"], webhooks: ASGIApp, ready: Callable[[], bool]) -> None:
        self.url = ""
        self.hooks_url: str | None = None
        self._store, self._home, self._webhooks, self._ready = store, home, webhooks, ready
        self._listeners = Listeners()
        self._site: asyncio.Task[ASGIApp] | None = None

    async def start(self) -> None:
        home = self._home()
        owner_token(home.path, home.secrets)
        self._metrics_watermark = await self._store.read(metrics.current_watermark)
        try:
            self.url = await self._listeners.open(self._serve, home.settings.address, "listen")
            if address := home.settings.hooks_address:
                self.hooks_url = await self._listeners.open(self._serve_public, address, "hooks_listen")
                log.info("serving webhooks and approval links apart", hooks_url=self.hooks_url)
        except BaseException:
            await self.close()
            raise
        token_source = TOKEN_VARIABLE if home.secrets.find(TOKEN_VARIABLE) else str(home.path / "state" / "token")
        log.info("log in to the page with the owner's token", page=self.url, token_in=token_source)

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
            self._site = self._site or asyncio.create_task(asyncio.to_thread(self._build_site))
            app = await asyncio.shield(self._site)
        await app(scope, receive, send)

    async def _serve_public(self, scope: Scope, receive: Receive, send: Send) -> None:
        public = scope["path"].startswith(_PUBLIC) or scope["path"] in _HEALTH
        app = self._serve if public else JSONResponse({"error": "there is nothing at this address"}, 404)
        await app(scope, receive, send)

    def _build_site(self) -> ASGIApp:
        """Build the page and the API on their first request, so that FastAPI and Jinja load only if used."""
        from ..observability.metrics import Metrics
        from .app import build_app
        from .dependencies import Site

        return build_app(Site(self._store, self._home, Metrics(self._metrics_watermark)))

    async def _readiness(self) -> JSONResponse:
        if not self._ready():
            return JSONResponse({"status": "the triggers are not armed"}, 503)
        if self._store.outage or not await self._database_answers():
            return JSONResponse({"status": "the database is unavailable"}, 503)
        return JSONResponse({"status": "ready"})

    async def _database_answers(self) -> bool:
        try:
            await asyncio.wait_for(self._store.try_read(metrics.current_watermark), PROBE_SECONDS)
        except (UnavailableError, TimeoutError):
            return False
        return True
