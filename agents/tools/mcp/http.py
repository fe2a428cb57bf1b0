"""The HTTP client of an MCP server with a `url`. Importing it loads the SDK."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx2
from mcp import types

from ....state.common.secrets import Secrets
from ....state.common.text import decode, encode
from .environment import proxy_for
from .errors import HTTP_STATUS

_MAX_ERROR_BODY = 65_536


class McpHttpClient(httpx2.AsyncClient):
    """The SDK reports every HTTP error in the same words, so this client turns each into a JSON-RPC error."""

    def __init__(
        self,
        secrets: Secrets,
        headers: dict[str, str],
        auth: httpx2.Auth | None,
        on_stream_end: Callable[[], None] | None = None,
    ) -> None:
        """`on_stream_end` is called when the answer to a GET ends, which over SSE ends the connection."""
        self._on_stream_end = on_stream_end
        timeout = httpx2.Timeout(None, connect=10)
        super().__init__(headers=headers, auth=auth, timeout=timeout, transport=Proxying(secrets), trust_env=False)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if request.method == "GET" and self._on_stream_end and response.is_success:
            response.stream = _WatchedStream(response.stream, self._on_stream_end)
        if request.method != "POST" or (status := response.status_code) < 400:
            return response
        body = await _read_start(response)
        error = _json_rpc_error(body)
        # Servers that follow the TypeScript SDK's samples answer 400 to a session from before their restart.
        if status == 400 and "mcp-session-id" in request.headers and re.search("(?i)session|not initiali[sz]ed", body):
            status = 404
        if error is None or status in (401, 403):
            detail = error["message"] if error else " ".join(re.sub(r"<[^<>]*>", " ", body).split())
            message = f"HTTP {response.status_code} {response.reason_phrase}{f': {detail}' if detail else ''}"
            error = {"code": types.INTERNAL_ERROR, "message": message, "data": {HTTP_STATUS: status}}
        content = encode({"jsonrpc": "2.0", "id": None, "error": error})
        return httpx2.Response(status, headers={"content-type": "application/json"}, content=content, request=request)


class _WatchedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                yield chunk
        finally:
            self._on_end()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _read_start(response: httpx2.Response) -> str:
    body = b""
    async with contextlib.aclosing(response):
        with contextlib.suppress(httpx2.HTTPError):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_ERROR_BODY:
                    break
    return body[:_MAX_ERROR_BODY].decode(errors="replace")


def _json_rpc_error(body: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        match decode(body):
            case {"jsonrpc": _, "error": {"code": int(), "message": str()} as error}:
                return error
    return None


class Proxying(httpx2.AsyncBaseTransport):
    """Sends each request through the proxy that the home's variables name for its URL, or directly."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._tls = secrets, _tls_context()
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url), self._secrets)
        if proxy not in self._transports:
            try:
                self._transports[proxy] = httpx2.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
            except (ValueError, ImportError, httpx2.InvalidURL) as error:
                raise httpx2.ProxyError(f"the proxy cannot be used: {error}", request=request) from None
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()


@cache
def _tls_context() -> SSLContext:
    return httpx2.create_ssl_context()
