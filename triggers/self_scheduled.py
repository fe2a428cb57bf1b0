"""Fires the wakes that threads schedule for themselves. It holds only the time of the next one."""

import asyncio
import math

from ..state.db.store import Store
from ..state.triggers import scheduled_runs


async def fire_due(store: Store) -> None:
    while await store.write(scheduled_runs.fire_due) == scheduled_runs.BATCH:
        pass


async def run(store: Store) -> None:
    changed = asyncio.Event()

    def notice(_subject: str, _at: float) -> None:
        changed.set()

    with store.listening("wake", notice), store.listening("missed", notice):
        while True:
            soonest = await store.read(scheduled_runs.soonest) or math.inf
            if soonest <= store.clock.now():
                await fire_due(store)
                await asyncio.sleep(0.01)  # Another node may hold what is due.
            else:
                await store.clock.wait(changed, soonest)
