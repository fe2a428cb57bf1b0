"""Authentication, security headers and a time limit for the body. Only the paths named here need no login."""

import asyncio
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import sessions
from .dependencies import Site
from .rendering import error_response, is_api_request

BODY_SECONDS = 30
_PUBLIC_PREFIXES = ("/static/", "/approve/")
_SECURITY_HEADERS = {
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

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if path.startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | {"cache-control": caching})
            await send(message)

        rejection = (
            None if path == "/login" or path.startswith(_PUBLIC_PREFIXES) else await self._authenticate(Request(scope))
        )
        await (rejection or self._app)(scope, receive_in_time, send_with_headers)

    async def _authenticate(self, request: Request) -> Response | None:
        """Return None if the request is the owner's, and otherwise the response that rejects it."""
        token = self._site.token
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and sessions.equal_in_constant_time(given.strip(), token):
            request.state.bearer = True
            return None
        request.state.form_key = sessions.form_key(request, token, self._site.store.clock.now())
        reading = request.method in ("GET", "HEAD")
        # Another site can make a browser send its cookie. Forms carry a CSRF key, but API writes need the token.
        if request.state.form_key and (reading or not is_api_request(request)):
            return None
        if is_api_request(request):
            cause = "this needs the owner's token, as `Authorization: Bearer TOKEN`"
            return await error_response(request, 401, cause, {"www-authenticate": "Bearer"})
        target = request.scope["raw_path"] + b"?" + request.scope["query_string"] if reading else b"/"
        target = target.removesuffix(b"?")
        return RedirectResponse("/login" + (f"?{urlencode({'back': target})}" if target != b"/" else ""), 303)
