"""The source of `cron`, `every` and `at` triggers.

APScheduler holds the jobs and says when each is due. The stored cursors say which ticks have their events, which makes
each tick fire exactly once across restarts and nodes.
"""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from ...state.common.batching import batched
from ...state.triggers import schedule_cursors
from ...state.triggers.keys import TriggerKey
from ...state.triggers.schedule_cursors import Advance
from ...state.types import Topic
from ..base import AgentTriggers, Source, SourceContext, triggers_of_kind
from .catch_up import ActiveTrigger
from .config import ScheduleTrigger
from .handover import Handover
from .jobs import JobTrigger, clock_offset, job_id

# These sizes keep each commit, and each turn of the event loop, to a few milliseconds.
CURSORS_PER_COMMIT = 250
EVENTS_PER_COMMIT = 50
JOBS_PER_TURN = 100
# The offset from the database's clock wavers a little with each commit. Only a larger change counts as a jump.
MIN_CLOCK_JUMP = 1.0


class ScheduleSource(Source):
    def __init__(self, context: SourceContext) -> None:
        self._store = context.store
        self._clock = context.store.clock
        self._roster = context.roster
        self._active: dict[TriggerKey, ActiveTrigger] = {}
        self._agents: Mapping[str, AgentTriggers] = {}
        self._clock_has_jumped = False
        self._jobs: dict[str, JobTrigger] = {}
        self._dirty_jobs: set[str] = set()
        """The jobs that have run, or are new or changed. `run` fires their due ticks and corrects their next run."""
        self._has_dirty_jobs = asyncio.Event()
        self._lock = asyncio.Lock()
        self._lowest_offset = clock_offset(self._clock)
        """The lowest `clock_offset` with which a job may have been scheduled. A higher offset makes that job late."""
        # A job only marks itself as dirty, so it needs no thread or task: this executor calls it directly.
        self.scheduler = AsyncIOScheduler(
            timezone=UTC, executors={"default": DebugExecutor()}, job_defaults={"misfire_grace_time": None}
        )
        self.scheduler.start()

    async def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        self._agents = agents
        await self._load()

    async def _load(self) -> None:
        async with self._lock:
            self._active = await self._load_cursors(self._agents)
            members: dict[str, list[ActiveTrigger]] = defaultdict(list)
            for active in self._active.values():
                members[job_id(active)].append(active)
            for removed in self._jobs.keys() - members.keys():
                del self._jobs[removed]
                self._dirty_jobs.discard(removed)
                with contextlib.suppress(JobLookupError):  # APScheduler removes the job of an `at` once it has run.
                    self.scheduler.remove_job(removed)
            for id_, triggers in members.items():
                if id_ in self._jobs:
                    self._jobs[id_].members = triggers
                else:
                    self._jobs[id_] = JobTrigger(self._clock, triggers)
                if not self._jobs[id_].agrees_with_cursors():
                    self._mark_dirty(id_)  # Thousands of jobs take a second to add, which must not delay the start.

    async def run(self) -> None:
        with self._store.listening(Topic.CLOCK, self._on_clock_jump):
            await self._fire_forever()

    def _on_clock_jump(self, _subject: str, _at: float) -> None:
        self._clock_has_jumped = True
        self._has_dirty_jobs.set()

    async def _fire_forever(self) -> None:
        while True:
            if self._clock_has_jumped:
                self._clock_has_jumped = False
                await self._load()
                await self.follow_clock()
            await self._process_dirty_jobs()
            while (offset := clock_offset(self._clock)) > self._lowest_offset + MIN_CLOCK_JUMP:
                await self.follow_clock()
            # A clock that falls behind only makes jobs run early, which does no harm.
            self._lowest_offset = min(self._lowest_offset, offset)
            # This wait also ends twice a minute, because APScheduler's timer misses a suspend or a new system time.
            await self._clock.wait(self._has_dirty_jobs, math.inf)
            self.scheduler.wakeup()

    async def follow_clock(self) -> None:
        """Schedule all jobs anew after Wakeful's clock has jumped ahead of the system's, and fire what is now due."""
        async with self._lock:
            self._lowest_offset = clock_offset(self._clock)
            await self._schedule(list(self._jobs))
            await asyncio.sleep(0)  # APScheduler runs the due jobs in the next turn of the event loop.
        await self._process_dirty_jobs()

    async def close(self) -> None:
        self.scheduler.shutdown(wait=False)

    async def _load_cursors(self, agents: Mapping[str, AgentTriggers]) -> dict[TriggerKey, ActiveTrigger]:
        """Give each trigger its stored cursor or a new one, and deactivate the cursors of removed triggers."""
        now, before = self._clock.now(), self._active
        stored = await self._store.read(schedule_cursors.stored)
        loaded, new = {}, []
        for agent, trigger in triggers_of_kind(ScheduleTrigger, agents.values()):
            key = TriggerKey(agent.agent, trigger.identity)
            loaded_at = min(before[key].loaded_at, now) if key in before else now
            loaded[key] = active = ActiveTrigger(key, agent, trigger, trigger.schedule(agent.zone), loaded_at)
            if key in stored and stored[key].schedule == str(active.schedule):
                active.cursor = stored[key].through
            else:
                new.append(active)
        handover = Handover(self._roster, stored, before, loaded)
        for batch in batched(new, CURSORS_PER_COMMIT):
            starts = await asyncio.to_thread(handover.plan_starts, batch, now)
            cursors = await self._store.write(schedule_cursors.activate, starts)
            for active, cursor in zip(batch, cursors, strict=True):
                active.cursor = cursor
        not_served = [key for key, cursor in stored.items() if cursor.schedule and key not in loaded]
        for keys in batched(list(filter(self._roster.was_removed, not_served)), CURSORS_PER_COMMIT):
            await self._store.write(schedule_cursors.deactivate, keys)
        return loaded

    async def _schedule(self, job_ids: list[str]) -> None:
        """Add or reschedule these jobs, each to run when its cursors say that a tick is due."""
        self.scheduler.pause()  # Otherwise it would look for due jobs after each one.
        try:
            for batch in batched(job_ids, JOBS_PER_TURN):
                for id_ in batch:
                    if job := self.scheduler.get_job(id_):
                        job.reschedule(self._jobs[id_])
                    else:
                        self.scheduler.add_job(self._mark_dirty, self._jobs[id_], (id_,), id=id_, name=id_)
                await asyncio.sleep(0)
        finally:
            self.scheduler.resume()

    def _mark_dirty(self, id_: str) -> None:
        """A job that runs calls only this, so that the events of jobs which are due together share their commits."""
        self._dirty_jobs.add(id_)
        self._has_dirty_jobs.set()

    async def _process_dirty_jobs(self) -> None:
        async with self._lock:
            jobs = {id_: self._jobs[id_] for id_ in self._dirty_jobs}
            now = self._clock.now()
            due = [active for job in jobs.values() for active in job.members]
            # A trigger stays due if another node has moved its cursor only part of the way.
            while due := [active for active in due if active.next_due <= now]:
                await self._fire(iter(sorted(due, key=lambda active: (active.next_due, active.key))), now)
            self._dirty_jobs -= jobs.keys()
            if outdated := [id_ for id_, job in jobs.items() if not job.agrees_with_cursors()]:
                await self._schedule(outdated)

    async def _fire(self, due: Iterator[ActiveTrigger], now: float) -> None:
        # Planning runs in a thread, because it takes a while to count the cron ticks of a long downtime.
        while plan := await asyncio.to_thread(_plan_commit, due, now):
            cursors = await self._store.write(schedule_cursors.advance, list(plan.values()))
            for active, cursor in zip(plan, cursors, strict=True):
                active.cursor = cursor


def _plan_commit(due: Iterator[ActiveTrigger], now: float) -> dict[ActiveTrigger, Advance]:
    """Take triggers from `due` until their events fill one commit."""
    plan, events = {}, 0
    while events < EVENTS_PER_COMMIT and (active := next(due, None)):
        plan[active] = active.plan_advance(now)
        events += len(plan[active].arrivals)
    return plan
