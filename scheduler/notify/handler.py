"""Delivers the outbox's messages to the `notify` targets of agents and of the home."""

import asyncio
from typing import TYPE_CHECKING

from ...state.db.store import Store
from ...state.outbox.config import Target
from ...state.outbox.delivery import DeliveryHandler
from ...state.outbox.subscriptions import Subscription
from ...state.queue import run_files
from ...state.rows import MessageRow
from ...state.types import MessageStatus
from . import channels
from .compose import compose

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
        loop = asyncio.get_running_loop()

        def read_file(file: run_files.RunFile) -> bytes | None:
            reading = self._store.read(run_files.content_of, notification.payload["number"], file)
            return asyncio.run_coroutine_threadsafe(reading, loop).result(channels.TIMEOUT)

        await channels.send(Target.parse(message.target), notification, self._home.secrets, read_file)
        return MessageStatus.SENT
