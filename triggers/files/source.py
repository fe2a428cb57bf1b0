"""The source of `watch` triggers. It also scans them periodically, for changes that inotify did not report."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...state.triggers.keys import TriggerKey
from ..base import AgentTriggers, Source, SourceContext, triggers_of_kind
from . import scans
from .config import WatchTrigger
from .inotify import Inotify
from .patterns import is_within
from .watch import Watch, WatchResources

# The periodic scans may use this share of a core. The pause between them follows from that, within these bounds.
SWEEP_CPU_SHARE = 0.002
MIN_PAUSE, MAX_PAUSE = 3.0, 600.0


class WatchSource(Source):
    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._resources = WatchResources(Inotify(), ThreadPoolExecutor(4, "wakeful-files"), asyncio.Semaphore(4))
        self._watches: dict[TriggerKey, Watch] = {}
        self._has_watches = asyncio.Event()

    async def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        wanted = {
            TriggerKey(agent.agent, trigger.identity): (agent, trigger)
            for agent, trigger in triggers_of_kind(WatchTrigger, agents.values())
        }
        for key, watch in list(self._watches.items()):
            if wanted.get(key) != (watch.agent, watch.trigger):
                await self._watches.pop(key).close()
        new = {}
        for key in wanted.keys() - self._watches.keys():
            new[key] = Watch(self._context, self._resources, *wanted[key])
            await asyncio.sleep(0)  # Compiling the globs of many watches must not block the event loop.
        self._watches |= new
        if self._watches:
            await asyncio.to_thread(_find_writers, list(self._watches.values()), agents)
            await asyncio.to_thread(_create_folders, list(new.values()))
            self._has_watches.set()
        for watch in new.values():
            watch.dirty.request_full_scan()

    async def run(self) -> None:
        pause = MIN_PAUSE
        while True:
            if not self._watches:
                self._has_watches.clear()
                await self._has_watches.wait()
            await asyncio.sleep(pause)
            cpu_seconds = await self._resources.in_thread(_sweep, list(self._watches.values()))
            pause = min(max(cpu_seconds / SWEEP_CPU_SHARE, MIN_PAUSE), MAX_PAUSE)

    async def close(self) -> None:
        for watch in self._watches.values():
            await watch.close()
        await asyncio.to_thread(self._resources.inotify.close)
        self._resources.threads.shutdown(wait=False, cancel_futures=True)


def _find_writers(watches: list[Watch], agents: Mapping[str, AgentTriggers]) -> None:
    """Tell each watch which agents may write to it: its own, and those whose workspace contains one of its roots."""
    by_workspace: dict[str, list[str]] = {}
    for agent in agents.values():
        by_workspace.setdefault(os.path.abspath(agent.workspace), []).append(agent.agent)
    for watch in watches:
        folders = [str(folder) for root in watch.scope.roots for folder in (root.path, *Path(root.path).parents)]
        watch.writers = {watch.agent.agent, *(name for folder in folders for name in by_workspace.get(folder, ()))}


def _create_folders(watches: list[Watch]) -> None:
    """Create the watched folders that lie in the agent's own workspace."""
    for watch in watches:
        for root in watch.scope.roots:
            if is_within(folder := os.path.dirname(root.path) if root.is_literal else root.path, watch.scope.workspace):
                with contextlib.suppress(OSError):  # The first scan reports the problem.
                    os.makedirs(folder, exist_ok=True)


def _sweep(watches: list[Watch]) -> float:
    """Request a full scan for each watch whose files have changed, and return the processor time that this took."""
    began = time.thread_time()
    for watch in watches:
        if scans.scan(watch.scope).fingerprint != watch.fingerprint:
            watch.dirty.request_full_scan()
    return time.thread_time() - began
