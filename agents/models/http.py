"""HTTP connection pools. They outlive the SDK clients that use them, so that a reload breaks no call in flight."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import aiohttp
import httpx2

from .providers import Endpoint

# The whole call has a deadline of its own.
_CONNECT_SECONDS = 30
# Many servers close a connection that is idle for five seconds, perhaps just as it is reused, so we close it first.
_KEEP_ALIVE = 4


def is_proxied(endpoint: Endpoint) -> bool:
    """Whether requests go through the environment's proxy. Those to this machine do not, as it could not reach them."""
    remote = urlsplit(endpoint.url or "").hostname not in ("127.0.0.1", "localhost", "::1")
    return remote and bool(getproxies().keys() - {"no"})


@dataclass(slots=True)
class Exchange:
    """The JSON response with the status 200 that a call got, which the SDKs keep to themselves."""

    response: httpx2.Response | None = None
    expects_stream: bool = False

    @property
    def replays(self) -> bool:
        """Whether a whole reply came in place of a stream. The next request is not sent, but gets that reply."""
        return self.expects_stream and self.response is not None

    def json(self) -> Any:
        try:
            return json.loads(self.response.content) if self.response else None
        except (ValueError, RecursionError):
            return None


_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def recording() -> Iterator[Exchange]:
    exchange = Exchange()
    token = _exchange.set(exchange)
    try:
        yield exchange
    finally:
        _exchange.reset(token)


def replayed_response() -> httpx2.Response | None:
    exchange = _exchange.get()
    return exchange.response if exchange and exchange.replays else None


class _RecordingClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if replayed := replayed_response():
            return replayed
        response, exchange = await super().send(request, **options), _exchange.get()
        is_json = response.status_code == 200 and "json" in response.headers.get("content-type", "")
        if exchange and is_json and (await response.aread()).lstrip().startswith((b"{", b"[")):
            exchange.response = response
            if exchange.expects_stream:
                raise httpx2.DecodingError("a whole reply came in place of a stream", request=request)
        return response


class Pools:
    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._clients: dict[tuple[str, bool], httpx2.AsyncClient] = {}
        self._session: aiohttp.ClientSession | None = None

    def client(self, endpoint: Endpoint) -> httpx2.AsyncClient:
        key = sdk, proxied = endpoint.sdk, is_proxied(endpoint)
        if key not in self._clients:
            if sdk == "google":
                client_class, unlimited = _RecordingClient, None
            else:
                client_class = type("Client", (_RecordingClient, import_module(sdk).DefaultAioHttpClient), {})
                unlimited = 0  # To the aiohttp transport, None means 100.
            self._clients[key] = client_class(
                limits=httpx2.Limits(max_connections=unlimited, keepalive_expiry=_KEEP_ALIVE),
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                verify=self._tls,
                trust_env=proxied,
                follow_redirects=False,
            )
        return self._clients[key]

    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=self._tls),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].aclose()
        if self._session:
            await self._session.close()
