"""Waking the runs that sleep through a provider's outage, as fast as the circuit breaker lets calls through."""

import asyncio
import contextlib
import math

from ...agents.models.circuit_breaker import CircuitBreaker
from ...state.common.tasks import keep_going, stop
from ...state.db.store import Store
from ...state.queue import outages
from ...state.types import Topic

INTERVAL = 0.25
"""The time that woken runs get to begin their calls, before more are woken."""
MAX_WOKEN_AT_ONCE = 256


class OutageRecovery:
    def __init__(self, store: Store, breaker: CircuitBreaker) -> None:
        self._store = store
        self._breaker = breaker
        self._changed = asyncio.Event()
        self._listeners = contextlib.ExitStack()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Start this before runs are claimed, so that a restart in an outage does not send all their calls at once."""
        for topic in (Topic.OUTAGE, Topic.MISSED):
            self._listeners.enter_context(self._store.listening(topic, lambda *_: self._changed.set()))
        await self._read_awaited()
        self._task = keep_going("outage recovery", self._recover)

    async def close(self) -> None:
        await stop(self._task)
        self._listeners.close()

    async def _read_awaited(self) -> dict[tuple[str, ...], float]:
        awaited = await self._store.read(outages.awaited)
        self._breaker.expect_runs(model for models in awaited for model in models)
        return awaited

    async def _recover(self) -> None:
        clock = self._store.clock
        while True:
            look_again = math.inf
            for models, earliest in (await self._read_awaited()).items():
                due = max(earliest, min(outage[0] for model in models if (outage := self._breaker.outage(model))))
                look_again = min(look_again, due)
                capacity = sum(self._breaker.capacity(model, clock.now()) for model in models)
                if due <= clock.now() and capacity:
                    await self._store.write(outages.wake, models, int(min(capacity, MAX_WOKEN_AT_ONCE)))
            if look_again <= clock.now():
                await asyncio.sleep(INTERVAL)
            else:
                await clock.wait(self._changed, look_again)
