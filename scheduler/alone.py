"""Working one run, and its sub-agents, with no daemon."""

import asyncio
import contextlib
import logging
import math
from pathlib import Path

from ..agents.runtime import Runtime
from ..state import claims, following, runs
from ..state.store import Store
from ..state.tx import Row
from . import lock, logs, node
from .crew import Crew
from .notify.relay import Relay

BRIEF = 10.0
"""A back-off up to this long is waited out."""


async def run_alone(path: Path, run_id: str, store: Store | None = None) -> None:
    """Until it ends, or waits for long. With a `store` of the caller's, it takes no lock and tells nobody."""
    async with contextlib.AsyncExitStack() as stack:
        own_store = store is None
        store = store or await node.take_store(path, stack, None, patience=0.1)
        run = await store.read(runs.find, run_id)
        assert run
        home = await node.read_home(path, store, only=run.agent)
        logs.configure(home.secrets, logging.ERROR)
        await node.save_definitions(store, home, whole=False)
        relay = Relay(store)
        if own_store:
            await relay.configure(home)
        runtime = await node.start_runtime(home, store, stack, lock.ALONE)
        runtime.note_follower(run_id, await store.read(following.until, run_id))
        await _work(runtime, run_id)
        if own_store:
            await relay.drain()


async def _work(runtime: Runtime, run_id: str) -> None:
    store, changed = runtime.store, asyncio.Event()
    crew = Crew(runtime, changed.set)
    await crew.start()
    try:
        while True:
            family = [run for run in await store.read(runs.family, run_id) if run.agent in runtime.agents]
            for run in family:
                agent = runtime.agents[run.agent]
                for claimed in await store.write(claims.claim_one, runtime.node, run.id, agent.capacity):
                    crew.take(claimed, agent)
            soonest = min(map(_retry_time, family), default=math.inf)
            if not len(crew) and not changed.is_set() and soonest > store.clock.now() + BRIEF:
                return
            await store.clock.wait(changed, soonest)
    finally:
        await crew.close(patience=0)


def _retry_time(run: Row) -> float:
    return run.ready_at if run.status == "waiting" and run.reason in ("provider", "budget") else math.inf
