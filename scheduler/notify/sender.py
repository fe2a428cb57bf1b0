"""Takes due messages from the outbox, hands each to the handler for its target, and retries those that fail.

A target with due messages has a task of its own, so a target that is down holds up no other.
"""

import asyncio
from contextlib import ExitStack
from typing import TYPE_CHECKING

import structlog

from ...state.common.tasks import keep_going, stop
from ...state.db.store import Store
from ...state.db.transaction import Tx
from ...state.outbox import messages, subscriptions
from ...state.outbox.delivery import DeliveryHandler
from ...state.outbox.subscriptions import EVERY_AGENT, Subscription
from ...state.queue import renaming, stranded
from ...state.rows import MessageRow, ServedTriggerRow
from ...state.triggers import served
from ...state.types import MessageStatus, Topic
from ...triggers.registry import outbox_source_classes
from ..due_times import DueTimes
from .channels import DeliveryError
from .handler import NotificationHandler
from .targets import subscriptions_of

if TYPE_CHECKING:
    from ..home.loader import Home

MAX_ATTEMPTS = 36
MAX_RETRY_DELAY = 3600
SWEEP_INTERVAL = 60
SHUTDOWN_GRACE = 2
log = structlog.get_logger()


class Sender:
    """Call `configure` first. With `notifications_only`, messages that fire triggers are left for a daemon."""

    def __init__(self, store: Store, *, notifications_only: bool = False) -> None:
        self._store = store
        self._notifications_only = notifications_only
        self._home: Home
        self._notifications: NotificationHandler
        self._trigger_handlers = [source_class(store) for source_class in outbox_source_classes()]
        self._agents_seen = {EVERY_AGENT}
        self._known: set[Subscription] | None = None
        """What was stored at the start or has been wanted here. Another may come from an edit that is not yet read."""
        self._due = DueTimes(store, Topic.OUTBOX, messages.due_times, SWEEP_INTERVAL)
        self._deliveries: dict[str, asyncio.Task[None]] = {}
        self._due_again: set[str] = set()
        """The targets that became due while their task was running. That task may have missed the message."""
        self._listeners = ExitStack()
        self._loop_task: asyncio.Task[None] | None = None
        self._closing = False

    async def configure(self, home: "Home") -> None:
        """Use this home from now on, and store the subscriptions that its `notify` lists and its triggers need."""
        self._home = home
        self._notifications = NotificationHandler(self._store, home)
        self._agents_seen |= home.agents.keys()
        wanted, agents = subscriptions_of(home), home.enabled_triggers()
        for handler in self._trigger_handlers:
            wanted |= handler.configure(agents)
        self._due.request_sweep()
        stored = await self._store.read(subscriptions.stored)
        self._known = wanted | (stored if self._known is None else self._known & stored)
        removed = {subscription for subscription in self._known - wanted if self._may_remove(subscription)}
        if removed:  # A removed agent's own list is told if its runs are stranded, and its followers if they end.
            gone = await self._store.read(_agents_at_work) - home.agents.keys()
            targets = {subscription.target for subscription in wanted}
            removed = {
                each
                for each in removed
                if each.agent not in gone
                or not (each.target in targets or self._handler_for(each.target) is self._notifications)
            }
        if removed and self._store.database.shared:
            elsewhere = await self._store.read(served.elsewhere, served.home_id(home.path))
            removed = {subscription for subscription in removed if not self._is_needed(subscription, elsewhere)}
        if removed or wanted - stored:
            await self._store.write(subscriptions.update, wanted - stored, removed)

    async def start(self) -> None:
        self._listeners.enter_context(self._due.listening())
        await self._store.write(messages.retry_now)
        self._loop_task = keep_going("outbox", self._run)

    async def drain(self) -> None:
        """Deliver the messages that are due now. Delivery to a target stops at its first failure."""
        await self._due.sweep()
        self._start_deliveries()
        await self._wait_for_deliveries()

    async def close(self) -> None:
        """Deliver due messages for a moment, then let those in flight finish. The rest waits for the next start."""
        self._listeners.close()
        if self._loop_task:
            self._loop_task.cancel()
            self._start_deliveries()
        await self._wait_for_deliveries(SHUTDOWN_GRACE)
        self._closing = True
        await self._wait_for_deliveries(SHUTDOWN_GRACE)
        await stop(self._loop_task, *self._deliveries.values())

    def _handler_for(self, target: str) -> DeliveryHandler:
        return next((handler for handler in self._trigger_handlers if handler.owns(target)), self._notifications)

    def _may_remove(self, subscription: Subscription) -> bool:
        """Whether this node can be sure that the agent which asked for the subscription no longer does."""
        agent = self._handler_for(subscription.target).subscriber(subscription)
        if agent in self._home.broken and agent not in self._home.agents:
            return False
        # Another node may have an agent that this one has never seen.
        return agent in self._agents_seen or not self._store.database.shared

    def _is_needed(self, subscription: Subscription, elsewhere: list[ServedTriggerRow]) -> bool:
        """Whether another home has the trigger that needs the subscription, or its agent if this home has not."""
        agent = self._handler_for(subscription.target).subscriber(subscription)
        sources = {served.Traits.from_json(row.traits).source for row in elsewhere if row.agent == agent}
        if handler := next((one for one in self._trigger_handlers if one.owns(subscription.target)), None):
            return handler.source_of(subscription) in sources
        return bool(sources) and agent not in self._home.agents

    def _can_deliver(self, target: str) -> bool:
        handler = self._handler_for(target)
        return handler.can_deliver(target) and (handler is self._notifications or not self._notifications_only)

    async def _run(self) -> None:
        self._due.request_sweep()  # If this loop was restarted after an error, the last sweep may be what failed.
        while True:
            if self._due.needs_sweep():
                await self._due.sweep()
            self._start_deliveries()
            await self._due.wait()

    def _start_deliveries(self) -> None:
        now = self._store.clock.now()
        while (target := self._due.pop_due(now)) is not None:
            if target in self._deliveries:
                self._due_again.add(target)
            elif self._can_deliver(target):
                self._deliveries[target] = asyncio.create_task(self._deliver_due(target))

    async def _wait_for_deliveries(self, timeout: float | None = None) -> None:
        if self._deliveries:
            await asyncio.wait(self._deliveries.values(), timeout=timeout)

    async def _deliver_due(self, target: str) -> None:
        lease = self._handler_for(target).lease
        try:
            while not self._closing and (message := await self._store.write(messages.claim, target, lease)):
                if not await self._attempt(message):
                    break
            if (at := await self._store.read(messages.next_due, target)) is not None:
                self._due.add(target, at)
        finally:
            del self._deliveries[target]
            if target in self._due_again:
                self._due_again.remove(target)
                self._due.add(target, self._store.clock.now())

    async def _attempt(self, message: MessageRow) -> bool:
        """Try to deliver the message, record the outcome, and return whether it succeeded."""
        handler = self._handler_for(message.target)
        try:
            status = await handler.deliver(message)
        except Exception as error:
            await self._record_failure(message, error, handler)
            return False
        await self._store.write(messages.record_attempt, message, status)
        return True

    async def _record_failure(self, message: MessageRow, error: Exception, handler: DeliveryHandler) -> None:
        if not isinstance(error, DeliveryError):
            error = DeliveryError(self._home.secrets.scrub(f"{type(error).__name__}: {error}"))
        fields = {"target": message.target, "agent": message.agent, "run": message.run_id, "cause": str(error)}
        if (error.final or message.attempts >= MAX_ATTEMPTS) and not handler.retries_forever:
            log.error("gave up a notification", **fields)
            await self._store.write(messages.record_attempt, message, MessageStatus.GIVEN_UP, str(error))
            return
        if message.attempts == 1:
            log.warning("a message was not delivered, and will be tried again", **fields)
        delay = min(max(2 ** (min(message.attempts, MAX_ATTEMPTS) - 1), error.retry_after), MAX_RETRY_DELAY)
        await self._store.write(messages.record_attempt, message, MessageStatus.PENDING, str(error), delay)


def _agents_at_work(tx: Tx) -> set[str]:
    """Return the agents that have unfinished runs, or that other nodes may yet run under a former name."""
    return {*stranded.agents_with_runs(tx), *(each.old for each in renaming.all_renames(tx) if each.is_pending)}
