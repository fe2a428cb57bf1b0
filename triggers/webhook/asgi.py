"""Serves `POST /hooks/AGENT[/NAME]` as a bare ASGI app. It acknowledges an event only after it is committed."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import structlog

from ...state.common.secrets import Secrets
from ...state.common.text import encode
from ...state.db.store import Store, UnavailableError
from ...state.queue import inbox
from ..backpressure import Backpressure, QueueFullError
from ..base import AgentTriggers
from .bodies import MULTIPART
from .endpoints import WebhookEndpoint, endpoints_by_path
from .signatures import Delivery, Handshake, Headers, VerificationError

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

_Response = tuple[int, Mapping[str, object]]
"""An HTTP status and the JSON body that goes with it."""

MAX_BODY = 25 * 2**20
SMALL_BODY = 64 * 2**10
# Limits on the bytes of all bodies in memory. Large bodies stop at the lower one, which leaves space for small ones.
MAX_IN_FLIGHT_LARGE = 4 * MAX_BODY
MAX_IN_FLIGHT = 6 * MAX_BODY
READ_DEADLINE = 30.0
LOG_INTERVAL = 60.0
_EXTRA_HEADERS = {405: [(b"allow", b"POST")], 503: [(b"retry-after", b"10")]}

log = structlog.get_logger()


class _HTTPError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Webhooks:
    """The ASGI app for the webhooks of all agents. It answers 503 until `configure` is first called."""

    def __init__(
        self, store: Store, secrets: Secrets, backpressure: Backpressure, read_deadline: float = READ_DEADLINE
    ) -> None:
        self._store = store
        self._secrets = secrets
        self._backpressure = backpressure
        self._read_deadline = read_deadline
        self._endpoints: dict[str, WebhookEndpoint] | None = None
        self._bytes_in_flight = 0
        self._large_body_lock = asyncio.Lock()
        self._log_throttle: dict[tuple[str | None, int], tuple[float, int]] = {}
        """For each agent and status: when the next line may be logged, and how many were left out since the last."""

    def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        self._endpoints = endpoints_by_path(agents, self._secrets)

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        endpoint = (self._endpoints or {}).get(scope["path"].rstrip("/"))
        raw = bytearray()
        try:
            status, answer = await self._handle(endpoint, scope, receive, raw)
        except (_HTTPError, VerificationError, QueueFullError, UnavailableError) as error:
            status = _status_for(error)
            answer = {"error": "the event cannot be stored now" if isinstance(error, UnavailableError) else str(error)}
            self._log_rejection(endpoint and endpoint.agent, status, str(error))
        finally:
            self._bytes_in_flight -= len(raw)
        body = encode(answer).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 408:
            headers.append((b"connection", b"close"))
        await send(
            {"type": "http.response.start", "status": status, "headers": headers + _EXTRA_HEADERS.get(status, [])}
        )
        await send({"type": "http.response.body", "body": body})

    async def _handle(
        self, endpoint: WebhookEndpoint | None, scope: "Scope", receive: "Receive", raw: bytearray
    ) -> _Response:
        if self._endpoints is None:
            raise _HTTPError(503, "the daemon is starting")
        if endpoint is None:
            raise _HTTPError(404, "there is no such webhook")
        if scope["method"] != "POST":
            raise _HTTPError(405, "a webhook takes POST")
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in scope["headers"]}
        self._check_headers(endpoint, headers)
        await self._read_body(receive, raw)
        # A form of many parts is slow to parse even when it is small.
        if len(raw) <= SMALL_BODY and MULTIPART not in headers.get("content-type", "").lower():
            return await self._store_event(endpoint.receive(Delivery(headers, bytes(raw), self._store.clock.now())))
        # A parsed body can take many times its size in memory, so large ones are handled one at a time.
        async with self._large_body_lock:
            delivery = Delivery(headers, bytes(raw), self._store.clock.now())
            return await self._store_event(await asyncio.to_thread(endpoint.receive, delivery))

    def _check_headers(self, endpoint: WebhookEndpoint, headers: Headers) -> None:
        """Reject a request whose headers already show that it will fail, before its body is read."""
        declared = headers.get("content-length", "")
        length = int(declared[:20]) if declared.isdecimal() else None
        _check_size(length or 0)
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise _HTTPError(415, "send the body without a content encoding")
        if length is None or length > SMALL_BODY:
            endpoint.verify_headers(headers, self._store.clock.now())

    async def _read_body(self, receive: "Receive", raw: bytearray) -> None:
        """Read the body into `raw`. The caller owns that buffer, and releases its bytes from the in-flight count."""
        try:
            async with asyncio.timeout(self._read_deadline):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise _HTTPError(400, "the sender went away before the end of its body")
                    chunk = message.get("body", b"")
                    raw += chunk
                    self._bytes_in_flight += len(chunk)
                    _check_size(len(raw))
                    if self._bytes_in_flight > (MAX_IN_FLIGHT if len(raw) <= SMALL_BODY else MAX_IN_FLIGHT_LARGE):
                        raise _HTTPError(503, "too many bodies are on their way")
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            raise _HTTPError(408, f"the body took more than {self._read_deadline:g} seconds") from None

    async def _store_event(self, arrival: inbox.Arrival | Handshake) -> _Response:
        if isinstance(arrival, dict):  # A handshake is only answered.
            return 200, arrival
        await self._backpressure.admit(arrival.agent)
        receipt = await self._store.try_write(inbox.accept, arrival)
        return 200 if receipt.repeat else 202, {"event_id": receipt.event_id, "run_id": receipt.run_id}

    def _log_rejection(self, agent: str | None, status: int, cause: str) -> None:
        """Log at most one line a minute for each agent and status. The line holds nothing that the sender wrote."""
        now = time.monotonic()
        quiet_until, unlogged = self._log_throttle.get((agent, status), (now, 0))
        if now < quiet_until:
            self._log_throttle[agent, status] = (quiet_until, unlogged + 1)
        else:
            self._log_throttle[agent, status] = (now + LOG_INTERVAL, 0)
            log.warning("refused a webhook", agent=agent, status=status, cause=cause, more_since_last=unlogged)


def _status_for(error: Exception) -> int:
    if isinstance(error, _HTTPError):
        return error.status
    return 401 if isinstance(error, VerificationError) else 503


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise _HTTPError(413, f"a body has at most {MAX_BODY // 2**20} MB")
