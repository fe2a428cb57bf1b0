"""Deleting what is older than `retention`, in the background and in commits so small that runs are not delayed."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from ...agents.tools.files import replaced
from ...state.common.batching import batched
from ...state.common.blocking import in_thread
from ...state.common.tasks import keep_going, stop
from ...state.db import clock_marks, retention
from ...state.db.store import Store
from ...state.queue.runs import find
from ...state.triggers import served

MAX_INTERVAL = 3600
SNAPSHOT_INTERVAL = 86400
# This is longer than any transaction stays open, and than the clocks of two nodes differ.
MARGIN = 60

KeepsHistory = Callable[[str], bool | None]
"""Whether an agent has `history: keep`, or None if this home has no such agent."""


class Pruner:
    def __init__(
        self,
        store: Store,
        retention: Callable[[], float],
        keeps_history: KeepsHistory = lambda agent: True,
        home: Path | None = None,
    ) -> None:
        self._keeps_history = keeps_history
        self._home = home
        self._store = store
        self._retention = retention
        self._pruned_at = self._snapshots_pruned_at = 0.0
        self._runs_were_pruned = False
        self._task: asyncio.Task[None]

    async def start(self) -> None:
        self._task = keep_going("pruning", self._prune_periodically)

    async def close(self) -> None:
        await stop(self._task)

    async def prune(self) -> None:
        """Make one pass over all that is too old."""
        now = self._pruned_at = self._store.clock.now()
        # A clock that has leapt ahead may be wrong, and what is pruned does not come back.
        cutoff = await self._store.write(clock_marks.mark) - self._retention()
        await self._end_conversations(cutoff)
        last = None
        while runs := await self._store.read(retention.old_runs, cutoff, last):
            for numbers in retention.quick_groups(runs):
                await self._store.write(retention.prune_runs, numbers, cutoff)
            last, self._runs_were_pruned = runs[-1], True
        for prune in (retention.prune_events, retention.prune_messages, retention.prune_last_commits):
            while await self._store.write(prune, cutoff):
                pass
        if self._home:
            await self._prune_copies(self._home)
        if self._runs_were_pruned and now >= self._snapshots_pruned_at + SNAPSHOT_INTERVAL:
            self._snapshots_pruned_at, self._runs_were_pruned = now, False
            await self._prune_snapshots()

    async def _end_conversations(self, cutoff: float) -> None:
        """Let the old conversations go that their agents will not continue."""
        for agent in await self._store.read(retention.agents_with_conversations):
            keeps_history = self._keeps_history(agent)
            if keeps_history or (keeps_history is None and await self._store.read(served.is_served, agent)):
                continue
            for threads in batched(await self._store.read(retention.conversations, agent), retention.BATCH):
                await self._store.write(retention.end_conversations, agent, threads, cutoff)

    async def _prune_copies(self, home: Path) -> None:
        """Delete the copies of replaced files whose runs are gone."""
        run_ids = await in_thread(replaced.runs_with_copies, home)
        gone = await self._store.read(lambda tx: {run_id for run_id in run_ids if not find(tx, run_id)})
        await in_thread(replaced.delete_copies, home, gone)

    async def _prune_snapshots(self) -> None:
        since = self._store.clock.now() - MARGIN
        unused = await self._store.read(retention.unused_snapshots)
        for digests in batched(unused, retention.BATCH):
            await self._store.write(retention.prune_snapshots, digests, since)

    async def _prune_periodically(self) -> None:
        timer = asyncio.Event()
        while True:
            due = self._pruned_at + min(max(self._retention() / 4, 1), MAX_INTERVAL)
            if self._pruned_at <= self._store.clock.now() < due:
                await self._store.clock.wait(timer, due)
            else:
                await self.prune()
