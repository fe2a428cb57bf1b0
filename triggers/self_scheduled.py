"""Fires the runs that agents schedule for themselves. Only the time of the next one is held in memory."""

import asyncio
import math

from ..state.db.store import Store
from ..state.triggers import scheduled_runs
from ..state.types import Topic


async def fire_due(store: Store) -> None:
    while await store.write(scheduled_runs.fire_due) == scheduled_runs.BATCH:
        pass


async def run(store: Store) -> None:
    changed = asyncio.Event()

    def on_signal(_subject: str, _at: float) -> None:
        changed.set()

    with store.listening(Topic.SCHEDULED_RUN, on_signal), store.listening(Topic.MISSED, on_signal):
        while True:
            next_due = await store.read(scheduled_runs.next_due) or math.inf
            if next_due <= store.clock.now():
                await fire_due(store)
                await asyncio.sleep(0.01)  # Another node may have locked the due rows, so do not spin.
            else:
                await store.clock.wait(changed, next_due)
