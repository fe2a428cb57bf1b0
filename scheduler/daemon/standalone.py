"""Executing one run and its sub-agents without a daemon."""

import asyncio
import contextlib
import logging
import math
from pathlib import Path

from ...agents.runtime import Runtime
from ...state.db.store import Store
from ...state.db.transaction import Tx
from ...state.queue import leases, live_output, runs, threads
from ...state.rows import RunRow
from ..notify.sender import Sender
from ..observability import logs
from ..reports.blockers import retries_soon, retry_time
from . import bootstrap, lock
from .worker import Worker


async def run_standalone(path: Path, run_id: str, store: Store | None = None, home_store: Store | None = None) -> None:
    """Execute the run until it ends or begins a long wait.

    Given a `store` of its own, this takes no lock and notifies nobody, and its calls are charged in `home_store`.
    """
    async with contextlib.AsyncExitStack() as stack:
        own_store = store is None
        store = store or await bootstrap.open_store_for_runs(path, stack, None, timeout=0.1)
        home = await bootstrap.read_home(path, store)
        logs.configure(home.secrets, logging.ERROR)
        runtime = await bootstrap.start_runtime(home, store, stack, lock.STANDALONE_PREFIX, home_store)
        await bootstrap.settle_renames(runtime, home)
        await bootstrap.save_definitions(store, home)
        sender = Sender(store, notifications_only=True)
        if own_store:
            await sender.configure(home)
        runtime.add_follower(run_id, await store.read(live_output.until, run_id))
        await _work(runtime, run_id)
        if own_store:
            await sender.drain()


async def _work(runtime: Runtime, run_id: str) -> None:
    store, changed = runtime.store, asyncio.Event()
    worker = Worker(runtime, changed.set)
    await worker.start()
    try:
        while True:
            family = [run for run in await store.read(_runs_to_work_on, run_id) if run.agent in runtime.agents]
            for run in family:
                agent = runtime.agents[run.agent]
                for claimed in await store.write(leases.claim_one, runtime.node, run.id, agent.capacity):
                    worker.start_stretch(claimed, agent)
            if (
                not len(worker)
                and not changed.is_set()
                and not any(retries_soon(run, store.clock.now()) for run in family)
            ):
                return
            await store.clock.wait(changed, min(map(retry_time, family), default=math.inf))
    finally:
        await worker.close(timeout=0)


def _runs_to_work_on(tx: Tx, run_id: str) -> list[RunRow]:
    """Return the run and its sub-agents' runs, preceded by any open run of its thread, which must end first."""
    own = runs.family(tx, run_id)
    head = threads.open_run(tx, own[0].agent, own[0].thread) if own and not own[0].open else None
    return [*runs.family(tx, head), *own] if head else own
