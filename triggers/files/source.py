"""Keeps the `watch` triggers, and sweeps them for the changes that nothing announced."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ...state.common.secrets import Secrets
from ...state.db.store import Store
from ...state.triggers.cursors import TriggerName
from ..backpressure import Backpressure
from ..base import AgentTriggers
from . import scans
from .config import WatchTrigger
from .inotify import Inotify
from .patterns import is_within
from .watch import Watch, WatchContext

# Sweeps come as often as this share of a core allows, within these bounds.
SWEEP_SHARE = 0.002
MIN_PAUSE, MAX_PAUSE = 3.0, 600.0


class Watcher:
    def __init__(self, store: Store, secrets: Secrets, room: Backpressure) -> None:
        # Threads of its own, so that a mount which hangs holds up nothing but files.
        self._threads = ThreadPoolExecutor(4, "wakeful-files")
        self._commons = WatchContext(store, secrets, room, Inotify(), self._in_thread)
        self._watches: dict[TriggerName, Watch] = {}
        self._armed = asyncio.Event()

    def _in_thread(self, work: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    async def arm(self, agents: Mapping[str, AgentTriggers]) -> None:
        wanted = {
            (agent.agent, trigger.identity): (agent, trigger)
            for agent in agents.values()
            for trigger in agent.triggers
            if isinstance(trigger, WatchTrigger)
        }
        for name, watch in list(self._watches.items()):
            if wanted.get(name) != (watch.agent, watch.trigger):
                await self._watches.pop(name).close()
        fresh = {}
        for name in wanted.keys() - self._watches.keys():
            fresh[name] = Watch(self._commons, *wanted[name])
            await asyncio.sleep(0)
        self._watches |= fresh
        if self._watches:
            await asyncio.to_thread(_prepare, list(self._watches.values()), list(fresh.values()), agents)
            self._armed.set()
        for watch in fresh.values():
            watch.hints.rescan()

    async def run(self) -> None:
        pause = MIN_PAUSE
        while True:
            if not self._watches:
                self._armed.clear()
                await self._armed.wait()
            await asyncio.sleep(pause)
            cost = await self._in_thread(_sweep, list(self._watches.values()))
            pause = min(max(cost / SWEEP_SHARE, MIN_PAUSE), MAX_PAUSE)

    async def close(self) -> None:
        for watch in self._watches.values():
            await watch.close()
        await asyncio.to_thread(self._commons.notices.close)
        self._threads.shutdown(wait=False, cancel_futures=True)


def _prepare(watches: list[Watch], fresh: list[Watch], agents: Mapping[str, AgentTriggers]) -> None:
    """Find whose workspace each root is in, and make the new ones that are in their own."""
    owners: dict[str, list[str]] = {}
    for agent in agents.values():
        owners.setdefault(os.path.abspath(agent.workspace), []).append(agent.agent)
    for watch in watches:
        places = [str(place) for root in watch.scope.roots for place in (root.path, *Path(root.path).parents)]
        watch.writers = {watch.agent.agent, *(name for place in places for name in owners.get(place, ()))}
    for watch in fresh:
        for root in watch.scope.roots:
            if is_within(folder := os.path.dirname(root.path) if root.is_literal else root.path, watch.scope.workspace):
                with contextlib.suppress(OSError):  # The scan reports what is in the way.
                    os.makedirs(folder, exist_ok=True)


def _sweep(watches: list[Watch]) -> float:
    """Returns the processor time that it took."""
    began = time.thread_time()
    for watch in watches:
        if scans.scan(watch.scope).fingerprint != watch.fingerprint:
            watch.hints.rescan()
    return time.thread_time() - began
