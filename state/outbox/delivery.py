"""The interface between the outbox's sender and the code that delivers to one kind of target."""

from typing import Protocol

from ..rows import MessageRow
from ..types import MessageStatus
from .subscriptions import Subscription


class DeliveryHandler(Protocol):
    lease: float
    """How many seconds other nodes leave a message alone while this node tries to deliver it."""
    retries_forever: bool
    """Whether a message is tried again however often it has failed."""

    def subscriber(self, subscription: Subscription) -> str:
        """Return the agent whose file asks for this subscription."""
        ...

    def can_deliver(self, target: str) -> bool:
        """Whether this node should try the target's messages, rather than leave them to other nodes."""
        ...

    async def deliver(self, message: MessageRow) -> MessageStatus:
        """Return `SENT` or `DROPPED`, or raise to have it tried again. A crash can bring the same message twice."""
        ...
