"""Claims ready runs while there are free slots. Commits wake it; it holds nothing for a run that is not at work."""

import asyncio
import contextlib
import heapq
import math

import structlog

from ...agents.runtime import Runtime
from ...state.queue import leases
from .worker import Worker

SWEEP = 60.0
"""A signal can be lost with the process that sent it, so now and then the dispatcher looks for itself."""
SWEEP_ON_POSTGRES = 5.0
log = structlog.get_logger()


class Dispatcher:
    def __init__(self, runtime: Runtime, concurrency: int) -> None:
        self.concurrency = concurrency
        self._runtime = runtime
        self._store = runtime.store
        self._nudge = asyncio.Event()
        self._worker = Worker(runtime, self._nudge.set)
        self._due: dict[str, float] = {}
        self._order: list[tuple[float, str]] = []
        self._sweep_at = 0.0
        self._listeners = contextlib.ExitStack()

    async def start(self) -> None:
        await self._worker.start()
        self._listeners.enter_context(self._store.listening("ready", self._expect))
        self._listeners.enter_context(self._store.listening("missed", lambda *_: self.look_afresh()))
        self._task = asyncio.create_task(self._dispatch())

    def look_afresh(self) -> None:
        self._sweep_at = 0.0
        self._nudge.set()

    async def close(self, timeout: float = 0.0) -> None:
        """Claim nothing more, and give the steps in flight this long to end."""
        self._runtime.draining = True
        self._nudge.set()
        if (await asyncio.wait([self._task], timeout=5))[1]:
            self._task.cancel()
        await self._worker.close(timeout)
        self._listeners.close()

    def hurry(self) -> None:
        """Do not wait for the steps in flight."""
        self._worker.cut_off()

    def _expect(self, agent: str, at: float) -> None:
        if at < self._due.get(agent, math.inf):
            self._due[agent] = at
            heapq.heappush(self._order, (at, agent))
            if len(self._order) > 2 * len(self._due) + 100:
                self._order = sorted((at, agent) for agent, at in self._due.items())
            self._nudge.set()

    async def _dispatch(self) -> None:
        clock = self._store.clock
        while not self._runtime.draining:
            try:
                if not clock.now() < self._sweep_at <= clock.now() + SWEEP:
                    await self._sweep()
                if not await self._claim():
                    full = len(self._worker) >= self.concurrency
                    soonest = self._order[0][0] if self._order and not full else math.inf
                    await clock.wait(self._nudge, min(soonest, self._sweep_at))
            except Exception:
                log.exception("cannot claim runs")
                await asyncio.sleep(1)
                self.look_afresh()

    async def _sweep(self) -> None:
        self._sweep_at = self._store.clock.now() + (SWEEP_ON_POSTGRES if self._store.database.postgres else SWEEP)
        for agent, at in await self._store.read(leases.ready_times):
            self._expect(agent, at)
        self._worker.check_claims()

    async def _claim(self) -> bool:
        runtime, now = self._runtime, self._store.clock.now()
        free = self.concurrency - len(self._worker)
        agents = []
        while self._order and self._order[0][0] <= now and len(agents) < free:
            at, name = heapq.heappop(self._order)
            if self._due.get(name) == at:
                del self._due[name]
                if name in runtime.agents:  # A node that lacks a definition leaves its runs alone.
                    agents.append(runtime.agents[name])
        if not agents:
            return False
        wanted = [(agent.name, agent.capacity, free // len(agents)) for agent in agents]
        claimed = await self._store.write(leases.claim_all, runtime.node, wanted, not self._worker.has_suspect())
        for agent, (runs, again_at) in zip(agents, claimed, strict=True):
            for run in runs:
                self._worker.take(run, agent)
            if again_at is not None:
                # Not earlier than now, so that an agent with a backlog queues behind the others.
                self._expect(agent.name, max(again_at, self._store.clock.now()))
        return True
