"""Keeps the time triggers. APScheduler rings when one is due; the stored cursors say what has fired."""

import asyncio
import heapq
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from ...state.common.batching import batched
from ...state.common.clock import MAX_NAP, Clock
from ...state.db.store import Store
from ...state.triggers import cursors
from ...state.triggers.cursors import Advance, TriggerName
from ..base import AgentTriggers
from .catch_up import Timed
from .config import TimeTrigger
from .schedules import schedule_of

# Both keep a commit to a few milliseconds.
CURSORS_PER_COMMIT = 250
EVENTS_PER_COMMIT = 50


class Agenda(BaseTrigger):
    """All schedules as one APScheduler trigger, since a job for each would cost seconds to arm by the thousand."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._heap: list[tuple[float, TriggerName, Timed]] = []

    def clear(self) -> None:
        self._heap.clear()

    def add(self, timed: Timed) -> None:
        if (due := timed.due) < math.inf:
            heapq.heappush(self._heap, (due, timed.name, timed))

    def take_due(self, now: float) -> list[Timed]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            due.append(heapq.heappop(self._heap)[2])
        return due

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> Any:
        # Once it has rung, the next slot is known only after the commit, which sets it anew.
        wait = self._heap[0][0] - self._clock.now() if self._heap and not previous_fire_time else math.inf
        return now + timedelta(seconds=min(max(wait, 0), 2 * MAX_NAP))


class Timetable:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._armed: dict[TriggerName, Timed] | None = None
        self._agenda = Agenda(store.clock)
        self._turn = asyncio.Lock()
        self._rung = asyncio.Event()

    async def arm(self, agents: Mapping[str, AgentTriggers]) -> None:
        async with self._turn:
            now = self._store.clock.now()
            stored = await self._store.read(cursors.cursors)
            armed = {timed.name: timed for timed in self._timed(agents, now)}
            fresh = []
            for name, timed in armed.items():
                if name in stored and stored[name].schedule == str(timed.schedule):
                    timed.cursor = stored[name].through
                else:
                    fresh.append(timed)
            for part in batched(fresh, CURSORS_PER_COMMIT):
                reached = await self._store.write(cursors.begin, [timed.start(now) for timed in part])
                for timed, cursor in zip(part, reached, strict=True):
                    timed.cursor = cursor
            known = stored if self._armed is None else self._armed
            for names in batched([name for name in known if name not in armed], CURSORS_PER_COMMIT):
                await self._store.write(cursors.take_out, names)
            self._armed = armed
            self._agenda.clear()
            for timed in armed.values():
                self._agenda.add(timed)
        self._rung.set()

    def _timed(self, agents: Mapping[str, AgentTriggers], now: float) -> Iterator[Timed]:
        for agent in agents.values():
            for trigger in agent.triggers:
                if isinstance(trigger, TimeTrigger):
                    earlier = (self._armed or {}).get((agent.agent, trigger.identity))
                    yield Timed(agent, trigger, schedule_of(trigger, agent.zone), earlier.armed_at if earlier else now)

    async def run(self) -> None:
        timer = AsyncIOScheduler(timezone=UTC)
        timer.start()
        job = timer.add_job(self._ring, self._agenda, misfire_grace_time=None)
        try:
            while True:
                await self.fire_due()
                job.reschedule(self._agenda)
                # The clock also ends this wait now and then, which catches up with a suspend or a changed time.
                await self._store.clock.wait(self._rung, math.inf)
        finally:
            timer.shutdown(wait=False)

    async def _ring(self) -> None:
        self._rung.set()

    async def fire_due(self) -> None:
        async with self._turn:
            now = self._store.clock.now()
            while due := self._agenda.take_due(now):
                try:
                    await self._fire(iter(due), now)
                finally:
                    for timed in due:
                        self._agenda.add(timed)

    async def _fire(self, due: Iterator[Timed], now: float) -> None:
        # Counting the cron slots of a long downtime takes a while.
        while plan := await asyncio.to_thread(_plan, due, now):
            reached = await self._store.write(cursors.advance, list(plan.values()))
            for timed, cursor in zip(plan, reached, strict=True):
                timed.cursor = cursor


def _plan(due: Iterator[Timed], now: float) -> dict[Timed, Advance]:
    """As many as go into one commit."""
    plan, events = {}, 0
    while events < EVENTS_PER_COMMIT and (timed := next(due, None)):
        plan[timed] = timed.advance(now)
        events += len(plan[timed].arrivals)
    return plan
