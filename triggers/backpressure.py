"""Whether an agent can take more events. Senders and files wait outside while it cannot."""

import asyncio
import shutil
import time
from dataclasses import dataclass
from typing import NoReturn

import structlog

from ..state.db.store import Store
from ..state.outbox import alerts
from ..state.queue import inbox

MAX_QUEUED = 100_000
MIN_FREE_BYTES = 250 * 2**20
MIN_FREE_SHARE = 0.05
TRUSTED_FOR = 1.0
TELL_EVERY = 3600.0

log = structlog.get_logger()


class QueueFullError(Exception):
    """The message says which limit is reached."""


@dataclass(slots=True)
class _Estimate:
    left: int
    disk_is_full: bool
    until: float


class Backpressure:
    """Counts an agent's queue at most once a second, and keeps a tally in between."""

    def __init__(self, store: Store, most_queued: int = MAX_QUEUED) -> None:
        self._store = store
        self._most_queued = most_queued
        self._estimates: dict[str, _Estimate] = {}
        self._told_until: dict[str, float] = {}
        self._turn = asyncio.Lock()

    async def take(self, agent: str, wanted: int = 1) -> int:
        """How many of the wanted events there is room for. Raises `NoRoomError` for none, or `UnavailableError`."""
        if self._is_stale(agent):
            async with self._turn:
                if self._is_stale(agent):
                    left = self._most_queued - await self._store.try_read(inbox.queued, agent)
                    self._estimates[agent] = _Estimate(left, self._disk_is_full(), time.monotonic() + TRUSTED_FOR)
        estimate = self._estimates[agent]
        if estimate.disk_is_full:
            await self._refuse(agent, "disk", "the disk is nearly full")
        if estimate.left <= 0:
            await self._refuse(agent, "queue", f"{self._most_queued:,} runs are queued")
        granted = min(wanted, estimate.left)
        estimate.left -= granted
        return granted

    async def _refuse(self, agent: str, cause: str, limit: str) -> NoReturn:
        """The owner is told, since some senders never try again."""
        if self._told_until.get(agent, 0) <= (now := time.monotonic()):
            self._told_until[agent] = now + TELL_EVERY
            detail = f"webhooks get 503 and files wait, because {limit}"
            log.warning("no room for events", agent=agent, cause=limit)
            await self._store.try_write(alerts.announce, agent, "problem", cause=cause, detail=detail)
        raise QueueFullError(limit)

    def _is_stale(self, agent: str) -> bool:
        return agent not in self._estimates or self._estimates[agent].until < time.monotonic()

    def _disk_is_full(self) -> bool:
        if self._store.database.postgres:  # Its disk is elsewhere, and shows as an outage.
            return False
        disk = shutil.disk_usage(self._store.database.folder)
        return disk.free < min(MIN_FREE_BYTES, disk.total * MIN_FREE_SHARE)
