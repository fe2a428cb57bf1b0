"""Delivers the outbox's messages to the `notify` targets of agents and of the home."""

from typing import TYPE_CHECKING

from ...state.db.store import Store
from ...state.outbox.delivery import DeliveryHandler
from ...state.outbox.subscriptions import Subscription
from ...state.rows import MessageRow
from ...state.types import MessageStatus
from . import channels
from .compose import compose
from .targets import Target

if TYPE_CHECKING:
    from ..home.loader import Home


class NotificationHandler(DeliveryHandler):
    lease = 3 * channels.TIMEOUT
    retries_forever = False

    def __init__(self, store: Store, home: "Home") -> None:
        self._store = store
        self._home = home

    def subscriber(self, subscription: Subscription) -> str:
        return subscription.agent

    def can_deliver(self, target: str) -> bool:
        return True

    async def deliver(self, message: MessageRow) -> MessageStatus:
        notification = await self._store.read(compose, message, self._home)
        if notification is None:
            return MessageStatus.DROPPED
        await channels.send(Target.parse(message.target), notification, self._home.secrets)
        return MessageStatus.SENT
