"""`POST /hooks/AGENT[/NAME]` as a bare ASGI app. It answers only after the event's commit."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

import structlog

from ...state.common.secrets import Secrets
from ...state.common.text import encode
from ...state.db.store import Store, UnavailableError
from ...state.queue import inbox
from ..backpressure import Backpressure, QueueFullError
from ..base import AgentTriggers
from .endpoints import Address, addresses
from .signatures import Delivery, Headers, UnprovenError

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

MAX_BODY = 25 * 2**20
SMALL_BODY = 64 * 2**10
# Large bodies get only the lower allowance, so that they cannot crowd out the usual small ones.
IN_FLIGHT_LARGE, IN_FLIGHT = 4 * MAX_BODY, 6 * MAX_BODY
READ_DEADLINE = 30.0
LOG_EVERY = 60.0
_ADVICE = {405: [(b"allow", b"POST")], 503: [(b"retry-after", b"10")]}

log = structlog.get_logger()


class _RefusedError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Webhooks:
    def __init__(
        self, store: Store, secrets: Secrets, room: Backpressure, read_deadline: float = READ_DEADLINE
    ) -> None:
        self._store = store
        self._secrets = secrets
        self._room = room
        self._read_deadline = read_deadline
        self._addresses: dict[str, Address] | None = None
        self._in_flight = 0
        self._large_turn = asyncio.Lock()
        self._refusals: dict[tuple[str | None, int], tuple[float, int]] = {}

    def arm(self, agents: Mapping[str, AgentTriggers]) -> None:
        self._addresses = addresses(agents, self._secrets)

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        address = (self._addresses or {}).get(scope["path"].rstrip("/"))
        raw = bytearray()
        try:
            status, answer = await self._take(address, scope, receive, raw)
        except (_RefusedError, UnprovenError, QueueFullError, UnavailableError) as error:
            status = (
                error.status if isinstance(error, _RefusedError) else 401 if isinstance(error, UnprovenError) else 503
            )
            answer = {"error": "the event cannot be stored now" if isinstance(error, UnavailableError) else str(error)}
            self._log_refusal(address and address.agent, status, str(error))
        finally:
            self._in_flight -= len(raw)
        body = encode(answer).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 408:
            headers.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": status, "headers": headers + _ADVICE.get(status, [])})
        await send({"type": "http.response.body", "body": body})

    async def _take(self, address: Address | None, scope: Message, receive: Receive, raw: bytearray) -> tuple[int, Any]:
        if self._addresses is None:
            raise _RefusedError(503, "the daemon is starting")
        if address is None:
            raise _RefusedError(404, "there is no such webhook")
        if scope["method"] != "POST":
            raise _RefusedError(405, "a webhook takes POST")
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in scope["headers"]}
        self._screen(address, headers)
        await self._read(receive, raw)
        if len(raw) <= SMALL_BODY:
            return await self._store_event(address.receive(Delivery(headers, bytes(raw), self._store.clock.now())))
        # Parsed, a body can take many times its size.
        async with self._large_turn:
            delivery = Delivery(headers, bytes(raw), self._store.clock.now())
            return await self._store_event(await asyncio.to_thread(address.receive, delivery))

    def _screen(self, address: Address, headers: Headers) -> None:
        """Refuse what the headers alone condemn, before any body is read."""
        declared = headers.get("content-length", "")
        length = int(declared[:20]) if declared.isdecimal() else None
        _check_size(length or 0)
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise _RefusedError(415, "send the body without a content encoding")
        if length is None or length > SMALL_BODY:
            address.screen(headers, self._store.clock.now())

    async def _read(self, receive: Receive, raw: bytearray) -> None:
        try:
            async with asyncio.timeout(self._read_deadline):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise _RefusedError(400, "the sender went away before the end of its body")
                    chunk = message.get("body", b"")
                    raw += chunk
                    self._in_flight += len(chunk)
                    _check_size(len(raw))
                    if self._in_flight > (IN_FLIGHT if len(raw) <= SMALL_BODY else IN_FLIGHT_LARGE):
                        raise _RefusedError(503, "too many bodies are on their way")
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            raise _RefusedError(408, f"the body took more than {self._read_deadline:g} seconds") from None

    async def _store_event(self, arrival: inbox.Arrival | dict[str, Any]) -> tuple[int, Any]:
        if isinstance(arrival, dict):
            return 200, arrival
        await self._room.take(arrival.agent)
        receipt = await self._store.try_write(inbox.accept, arrival)
        return 200 if receipt.repeat else 202, {"event_id": receipt.event_id, "run_id": receipt.run_id}

    def _log_refusal(self, agent: str | None, status: int, cause: str) -> None:
        """One line a minute for each agent and status, with nothing in it that the sender wrote."""
        now = time.monotonic()
        quiet_until, unlogged = self._refusals.get((agent, status), (now, 0))
        if now < quiet_until:
            self._refusals[agent, status] = (quiet_until, unlogged + 1)
        else:
            self._refusals[agent, status] = (now + LOG_EVERY, 0)
            log.warning("refused a webhook", agent=agent, status=status, cause=cause, more_since_last=unlogged)


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise _RefusedError(413, f"a body has at most {MAX_BODY // 2**20} MB")
