"""What every request passes before its body is read. All is closed but what is named here."""

import asyncio
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import sessions
from .dependencies import Site
from .rendering import for_programs, refusal

BODY_SECONDS = 30
_OPEN = ("/static/", "/approve/")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-robots-tag": "noindex",
}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        deadline = asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_in_time() -> Message:
            try:
                async with asyncio.timeout_at(deadline):
                    return await receive()
            except TimeoutError:
                raise HTTPException(408, "the request's body took too long", {"connection": "close"}) from None

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if path.startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"cache-control": caching})
            await send(message)

        turned_away = None if path == "/login" or path.startswith(_OPEN) else await self._check(Request(scope))
        await (turned_away or self._app)(scope, receive_in_time, send_guarded)

    async def _check(self, request: Request) -> Response | None:
        token = self._site.token
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and sessions.same(given.strip(), token):
            request.state.bearer = True
            return None
        request.state.form_key = sessions.form_key(request, token, self._site.store.clock.now())
        reading = request.method in ("GET", "HEAD")
        # Another site can make a browser send its cookie. The page's forms carry a key against that; the API does not.
        if request.state.form_key and (reading or not for_programs(request)):
            return None
        if for_programs(request):
            cause = "this needs the owner's token, as `Authorization: Bearer TOKEN`"
            return await refusal(request, 401, cause, {"www-authenticate": "Bearer"})
        wanted = request.scope["raw_path"] + b"?" + request.scope["query_string"] if reading else b"/"
        wanted = wanted.removesuffix(b"?")
        return RedirectResponse("/login" + (f"?{urlencode({'back': wanted})}" if wanted != b"/" else ""), 303)
