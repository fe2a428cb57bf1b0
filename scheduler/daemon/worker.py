"""The stretches at work on this node, and the lease under which they work."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import structlog

from ...agents.definition import Agent
from ...agents.loop import main
from ...agents.loop.stretch import Stretch
from ...agents.runtime import Runtime
from ...state.common.tasks import keep_going, stop
from ...state.queue import leases
from ...state.queue.journal import LeaseLostError
from ...state.rows import RunRow
from ...state.types import Topic

HEARTBEAT = 2.0
FOREVER = 1e10
log = structlog.get_logger()


class Worker:
    def __init__(self, runtime: Runtime, on_free_slot: Callable[[], None]) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._on_free_slot = on_free_slot
        self._working: dict[asyncio.Task[None], Stretch] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._listeners = contextlib.ExitStack()

    def __len__(self) -> int:
        return len(self._working)

    async def start(self) -> None:
        store, node = self._store, self._runtime.node
        self._listeners.enter_context(store.listening(Topic.TAKEN, lambda *_: self.check_claims()))
        self._listeners.enter_context(store.listening(Topic.FOLLOWED, self._runtime.add_follower))
        if store.database.shared:
            await store.write(leases.renew, node)
            # `_keep_lease` begins with a pause of its own, and a longer one would let the lease lapse.
            self._background.add(keep_going("lease", self._keep_lease, pause=0))
        else:  # The home's lock is the lease, and shows that whoever held it before is dead.
            await self._recover(all_others_dead=True)
            await store.write(leases.renew, node, FOREVER)

    def start_stretch(self, run: RunRow, agent: Agent) -> asyncio.Task[None]:
        stretch = Stretch(self._runtime, run, agent)
        task = asyncio.create_task(self._work(stretch))
        self._working[task] = stretch
        task.add_done_callback(self._on_done)
        return task

    def has_suspect(self) -> bool:
        return any(leases.is_suspect(s.run) and s.recorder.steps == s.run.steps for s in self._working.values())

    def check_claims(self) -> None:
        """Stop the stretches whose runs were cancelled or taken over."""
        if self._working:
            task = asyncio.create_task(self._stop_unclaimed(dict(self._working)))
            self._background.add(task)
            task.add_done_callback(self._background.discard)

    def cancel_all(self) -> None:
        for task in self._working:
            task.cancel()

    async def close(self, timeout: float) -> None:
        if self._working and timeout:
            log.info("letting steps in flight end", runs=len(self._working))
            await asyncio.wait(self._working, timeout=timeout)
        await stop(*self._working, *self._background)
        self._listeners.close()
        # If the database is away, the next start or another node recovers the runs.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._store.write(leases.leave, self._runtime.node), 5)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._working[task]
        self._on_free_slot()

    async def _work(self, stretch: Stretch) -> None:
        run = stretch.run
        try:
            await main.work(stretch)
        except LeaseLostError:
            log.info("run taken away", agent=run.agent, run=run.id)
        except Exception as error:
            log.exception("run broke down", agent=run.agent, run=run.id)
            with contextlib.suppress(Exception):  # What it has done stays on record, if that can be written.
                await stretch.recorder.commit()
            await self._store.write(leases.fail, run, stretch.scrub(f"{type(error).__name__}: {error}"))

    async def _stop_unclaimed(self, working: dict[asyncio.Task[None], Stretch]) -> None:
        held = await self._store.read(leases.held_by, self._runtime.node)
        for task, stretch in working.items():
            if held.get(stretch.run.id) != stretch.run.epoch and not stretch.recorder.closing:
                task.cancel()

    async def _keep_lease(self) -> None:
        renewed = steady_since = time.monotonic()
        while True:
            await asyncio.sleep(HEARTBEAT)
            await self._store.write(leases.renew, self._runtime.node)
            if time.monotonic() - renewed > 2.5 * HEARTBEAT:
                # After an outage every lease has lapsed. The other nodes get time to renew theirs.
                steady_since = time.monotonic()
                self.check_claims()
            renewed = time.monotonic()
            if renewed - steady_since > 1.5 * HEARTBEAT and self._store.clock.is_steady:
                await self._recover(all_others_dead=False)

    async def _recover(self, *, all_others_dead: bool) -> None:
        if count := await self._store.write(leases.recover, all_others_dead=all_others_dead):
            log.info("going on with runs that were cut off", runs=count)
