"""Decides whether an agent can take more events. While it cannot, webhooks are refused and files wait."""

import asyncio
import shutil
import time
from dataclasses import dataclass
from typing import NoReturn

import structlog

from ..state.db.store import Store
from ..state.outbox import alerts
from ..state.queue import inbox
from ..state.types import MessageKind

MAX_QUEUED = 100_000
MIN_FREE_BYTES = 250 * 2**20
MIN_FREE_SHARE = 0.05
RECOUNT_INTERVAL = 1.0
ALERT_INTERVAL = 3600.0

log = structlog.get_logger()


class QueueFullError(Exception):
    """The agent can take no more events now. The message says which limit is reached."""


@dataclass(slots=True)
class _Estimate:
    remaining: int
    disk_is_full: bool
    expires_at: float


class Backpressure:
    """Counts an agent's queue at most once a second. In between, it subtracts the events that it has admitted."""

    def __init__(self, store: Store, max_queued: int = MAX_QUEUED) -> None:
        self._store = store
        self._max_queued = max_queued
        self._estimates: dict[str, _Estimate] = {}
        self._next_alert_at: dict[str, float] = {}
        self._recount_lock = asyncio.Lock()

    async def admit(self, agent: str, wanted: int = 1) -> int:
        """Return how many of the wanted events the agent can take.

        Raises `QueueFullError` if it can take none, and `UnavailableError` if the database is away.
        """
        if self._is_stale(agent):
            async with self._recount_lock:
                if self._is_stale(agent):
                    remaining = self._max_queued - await self._store.try_read(inbox.queued, agent)
                    expires_at = time.monotonic() + RECOUNT_INTERVAL
                    self._estimates[agent] = _Estimate(remaining, self._disk_is_full(), expires_at)
        estimate = self._estimates[agent]
        if estimate.disk_is_full:
            await self._refuse(agent, "disk", "the disk is nearly full")
        if estimate.remaining <= 0:
            await self._refuse(agent, "queue", f"{self._max_queued:,} runs are queued")
        admitted = min(wanted, estimate.remaining)
        estimate.remaining -= admitted
        return admitted

    async def _refuse(self, agent: str, cause: str, limit: str) -> NoReturn:
        """Raise `QueueFullError`, and alert the owner, because some senders never try again."""
        if self._next_alert_at.get(agent, 0) <= (now := time.monotonic()):
            self._next_alert_at[agent] = now + ALERT_INTERVAL
            detail = f"webhooks get 503 and files wait, because {limit}"
            log.warning("no room for events", agent=agent, cause=limit)
            await self._store.try_write(alerts.announce, agent, MessageKind.PROBLEM, cause=cause, detail=detail)
        raise QueueFullError(limit)

    def _is_stale(self, agent: str) -> bool:
        return agent not in self._estimates or self._estimates[agent].expires_at < time.monotonic()

    def _disk_is_full(self) -> bool:
        if self._store.database.postgres:  # The server's disk is elsewhere. When it is full, that shows as an outage.
            return False
        disk = shutil.disk_usage(self._store.database.folder)
        return disk.free < min(MIN_FREE_BYTES, disk.total * MIN_FREE_SHARE)
