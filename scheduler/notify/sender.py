"""Takes messages from the outbox to their targets. Each target has a lane, so a dead one holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from math import inf
from typing import TYPE_CHECKING

import structlog

from ...state.common.tasks import keep_going, stop
from ...state.db.store import Store
from ...state.db.transaction import Row
from ...state.outbox import messages
from . import channels
from .compose import compose
from .targets import Subscription, Target, subscriptions_of

if TYPE_CHECKING:
    from ..home.loader import Home

MAX_ATTEMPTS = 36
MAX_PAUSE = 3600
SWEEP = 60
# Firing an `after` trigger is quick and can be repeated, so another node need not wait long to take it over.
LEASE, AFTER_LEASE = 3 * channels.TIMEOUT, 5
GRACE = 2
log = structlog.get_logger()


class Sender:
    """Call `configure` first. With no `after`, messages for `after` triggers stay in the outbox for a daemon."""

    def __init__(self, store: Store, after: Callable[[str, str], Awaitable[None]] | None = None) -> None:
        self._store = store
        self._after = after
        self._home: Home
        self._known = {messages.EVERY_AGENT}
        self._followers: set[str] = set()
        self._due: dict[str, float] = {}
        self._lanes: dict[str, asyncio.Task[None]] = {}
        self._sweep_at = 0.0
        self._nudge = asyncio.Event()
        self._listening = ExitStack()
        self._watcher: asyncio.Task[None] | None = None
        self._closing = False

    async def configure(self, home: "Home", more: set[Subscription]) -> None:
        """Store who hears of what. `more` are the subscriptions of `after` triggers."""
        self._home = home
        self._known |= home.agents.keys()
        self._followers = {target for _, _, target in more}
        self._look_afresh("", 0)
        wanted = subscriptions_of(home) | more
        stored = await self._store.read(messages.subscriptions)
        removed = {found for found in stored - wanted if self._may_remove(found)}
        if removed or wanted - stored:
            await self._store.write(messages.subscribe, wanted - stored, removed)

    async def start(self) -> None:
        self._listening.enter_context(self._store.listening("outbox", self._expect))
        self._listening.enter_context(self._store.listening("missed", self._look_afresh))
        await self._store.write(messages.hasten)
        self._watcher = keep_going("outbox", self._watch)

    async def drain(self) -> None:
        """Deliver what is due, to each target until its first failure."""
        await self._sweep()
        self._open_lanes()
        await self._wait_for_lanes()

    async def close(self) -> None:
        """Go on for a moment with what is due, then only with what is in flight. The rest waits for the next start."""
        self._listening.close()
        if self._watcher:
            self._watcher.cancel()
            self._open_lanes()
        await self._wait_for_lanes(GRACE)
        self._closing = True
        await self._wait_for_lanes(GRACE)
        await stop(self._watcher, *self._lanes.values())

    async def _wait_for_lanes(self, timeout: float | None = None) -> None:
        if self._lanes:
            await asyncio.wait(self._lanes.values(), timeout=timeout)

    def _may_remove(self, subscription: Subscription) -> bool:
        """Whether this node can tell that the agent who asked for it no longer does."""
        asker, _, target = subscription
        if target.startswith(messages.AFTER):
            asker = target.removeprefix(messages.AFTER)
        if asker in self._home.broken and asker not in self._home.agents:
            return False
        # On PostgreSQL, another node may have an agent that this one has never seen.
        return asker in self._known or not self._store.database.postgres

    def _can_serve(self, target: str) -> bool:
        if not target.startswith(messages.AFTER):
            return True
        # A node that lacks the follower would only put its messages off, ahead of the nodes that have it.
        return bool(self._after) and (target in self._followers or not self._store.database.postgres)

    def _expect(self, target: str, at: float) -> None:
        if self._can_serve(target) and at < self._due.get(target, inf):
            self._due[target] = at
            self._nudge.set()

    def _look_afresh(self, _subject: str, _at: float) -> None:
        self._sweep_at = 0
        self._nudge.set()

    async def _sweep(self) -> None:
        self._sweep_at = self._store.clock.now() + SWEEP
        for target, at in (await self._store.read(messages.schedule)).items():
            self._expect(target, at)

    async def _watch(self) -> None:
        self._sweep_at = 0  # The last sweep may be what failed.
        while True:
            if self._sweep_at <= self._store.clock.now():
                await self._sweep()
            self._open_lanes()
            coming = [at for target, at in self._due.items() if target not in self._lanes]
            await self._store.clock.wait(self._nudge, min([self._sweep_at, *coming]))

    def _open_lanes(self) -> None:
        now = self._store.clock.now()
        for target, at in list(self._due.items()):
            if at <= now and target not in self._lanes:
                del self._due[target]
                self._lanes[target] = asyncio.create_task(self._serve(target))

    async def _serve(self, target: str) -> None:
        lease = AFTER_LEASE if target.startswith(messages.AFTER) else LEASE
        try:
            while not self._closing and (message := await self._store.write(messages.claim, target, lease)):
                if not await self._attempt(message):
                    break
            if (at := await self._store.read(messages.next_due, target)) is not None:
                self._expect(target, at)
        finally:
            del self._lanes[target]
            self._nudge.set()

    async def _attempt(self, message: Row) -> bool:
        try:
            status = await self._deliver(message)
        except Exception as error:
            await self._put_off(message, error)
            return False
        await self._store.write(messages.settle, message, status)
        return True

    async def _deliver(self, message: Row) -> str:
        if self._after and message.target.startswith(messages.AFTER):
            await self._after(message.target, message.run_id)
            return "sent"
        notification = await self._store.read(compose, message, self._home)
        if notification is None:
            return "dropped"
        await channels.send(Target.parse(message.target), notification, self._home.secrets)
        return "sent"

    async def _put_off(self, message: Row, error: Exception) -> None:
        if not isinstance(error, channels.DeliveryError):
            error = channels.DeliveryError(self._home.secrets.scrub(f"{type(error).__name__}: {error}"))
        about = {"target": message.target, "agent": message.agent, "run": message.run_id, "cause": str(error)}
        if (error.final or message.attempts >= MAX_ATTEMPTS) and not message.target.startswith(messages.AFTER):
            log.error("gave up a notification", **about)
            await self._store.write(messages.settle, message, "given up", str(error))
            return
        if message.attempts == 1:
            log.warning("a message was not delivered, and will be tried again", **about)
        pause = min(max(2 ** (min(message.attempts, MAX_ATTEMPTS) - 1), error.retry_after), MAX_PAUSE)
        await self._store.write(messages.settle, message, "pending", str(error), pause)
