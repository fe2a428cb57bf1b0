"""Working one run, and its sub-agents, with no daemon."""

import asyncio
import contextlib
import logging
import math
from pathlib import Path

from ...agents.runtime import Runtime
from ...state.db.store import Store
from ...state.db.transaction import Row, Tx
from ...state.queue import leases, live_output, runs
from ..notify.sender import Sender
from ..observability import logs
from ..reports.blockers import SHORT_WAIT
from . import bootstrap, lock
from .worker import Worker


async def run_standalone(path: Path, run_id: str, store: Store | None = None) -> None:
    """Until it ends, or waits for long. With a `store` of the caller's, it takes no lock and tells nobody."""
    async with contextlib.AsyncExitStack() as stack:
        own_store = store is None
        store = store or await bootstrap.take_store(path, stack, None, timeout=0.1)
        home = await bootstrap.read_home(path, store)
        logs.configure(home.secrets, logging.ERROR)
        await bootstrap.save_definitions(store, home)
        sender = Sender(store, notifications_only=True)
        if own_store:
            await sender.configure(home)
        runtime = await bootstrap.start_runtime(home, store, stack, lock.STANDALONE)
        runtime.note_follower(run_id, await store.read(live_output.until, run_id))
        await _work(runtime, run_id)
        if own_store:
            await sender.drain()


async def _work(runtime: Runtime, run_id: str) -> None:
    store, changed = runtime.store, asyncio.Event()
    worker = Worker(runtime, changed.set)
    await worker.start()
    try:
        while True:
            family = [run for run in await store.read(_in_the_way_and_own, run_id) if run.agent in runtime.agents]
            for run in family:
                agent = runtime.agents[run.agent]
                for claimed in await store.write(leases.claim_one, runtime.node, run.id, agent.capacity):
                    worker.take(claimed, agent)
            soonest = min(map(_retry_time, family), default=math.inf)
            if not len(worker) and not changed.is_set() and soonest > store.clock.now() + SHORT_WAIT:
                return
            await store.clock.wait(changed, soonest)
    finally:
        await worker.close(timeout=0)


def _in_the_way_and_own(tx: Tx, run_id: str) -> list[Row]:
    """The run with its sub-agents, after an earlier run of its thread that has begun and so has to end first."""
    own = runs.family(tx, run_id)
    head = runs.open_in_thread(tx, own[0]) if own and not own[0].open else None
    return [*runs.family(tx, head), *own] if head else own


def _retry_time(run: Row) -> float:
    return run.ready_at if run.status == "waiting" and run.reason in ("provider", "budget") else math.inf
