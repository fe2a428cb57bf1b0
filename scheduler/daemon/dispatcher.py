"""Claims ready runs while the node has free slots. It waits for signals, and holds nothing for a run that is idle."""

import asyncio
import contextlib

import structlog

from ...agents.runtime import Runtime
from ...state.queue import leases
from ...state.types import Topic
from ..due_times import DueTimes
from .worker import Worker

SWEEP_INTERVAL = 60.0
SWEEP_INTERVAL_WHEN_SHARED = 5.0
log = structlog.get_logger()


class Dispatcher:
    def __init__(self, runtime: Runtime, concurrency: int) -> None:
        self.concurrency = concurrency
        self._runtime = runtime
        self._store = store = runtime.store
        sweep_interval = SWEEP_INTERVAL_WHEN_SHARED if store.database.shared else SWEEP_INTERVAL
        self._due = DueTimes(store, Topic.READY, leases.ready_times, sweep_interval)
        self._worker = Worker(runtime, self._due.interrupt)
        self._listeners = contextlib.ExitStack()

    async def start(self) -> None:
        await self._worker.start()
        self._listeners.enter_context(self._due.listening())
        self._task = asyncio.create_task(self._dispatch())

    def request_sweep(self) -> None:
        """Have the ready runs of all agents looked up again, as is needed after a reload."""
        self._due.request_sweep()

    async def close(self, timeout: float = 0.0) -> None:
        """Claim nothing more, and give the steps in flight this long to end."""
        self._runtime.draining = True
        self._due.interrupt()
        _, still_running = await asyncio.wait([self._task], timeout=5)
        if still_running:
            self._task.cancel()
        await self._worker.close(timeout)
        self._listeners.close()

    def abort_steps(self) -> None:
        """Cancel the steps in flight, so that `close` does not wait for them."""
        self._worker.cancel_all()

    async def _dispatch(self) -> None:
        while not self._runtime.draining:
            try:
                if self._due.needs_sweep():
                    await self._due.sweep()
                    self._worker.check_claims()
                if not await self._claim():
                    await self._due.wait(busy=len(self._worker) >= self.concurrency)
            except Exception:
                log.exception("cannot claim runs")
                await asyncio.sleep(1)
                self.request_sweep()

    async def _claim(self) -> bool:
        """Share the free slots among the agents that are due, and return whether there were any of both."""
        runtime, now = self._runtime, self._store.clock.now()
        free = self.concurrency - len(self._worker)
        agents = []
        while len(agents) < free and (name := self._due.pop_due(now)) is not None:
            if name in runtime.agents:  # A node that lacks an agent's definition leaves its runs alone.
                agents.append(runtime.agents[name])
        if not agents:
            return False
        wanted = [(agent.name, agent.capacity, free // len(agents)) for agent in agents]
        claimed = await self._store.write(leases.claim_all, runtime.node, wanted, not self._worker.has_suspect())
        for agent, (runs, again_at) in zip(agents, claimed, strict=True):
            for run in runs:
                self._worker.start_stretch(run, agent)
            if again_at is not None:
                # Not earlier than now, so that an agent with a backlog queues behind the others.
                self._due.add(agent.name, max(again_at, self._store.clock.now()))
        return True
