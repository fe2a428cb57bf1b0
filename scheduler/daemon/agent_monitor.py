"""Looks after agents whose files have gone: it completes their renames, or tells the owner of their stranded runs."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable

import structlog

from ...agents.runtime import Runtime
from ...state.common.tasks import keep_going, stop
from ...state.queue import renaming, stranded
from ...state.types import Topic
from ..admin import renames
from ..home.loader import Home
from ..reports.stranded import describe, stranded_agents
from . import bootstrap

GRACE = bootstrap.RETURN_TIME
"""How long an agent's runs are stranded before the owner is told."""
GRACE_FOR_OTHER_NODES = 20.0
INTERVAL_WHEN_SHARED = 5.0
INTERVAL_WHILE_RENAMING = 0.25
log = structlog.get_logger()


class AgentMonitor:
    """`serve` is called, with `reloading` held, when a rename has ended or a file has not come back."""

    def __init__(
        self, runtime: Runtime, home: Callable[[], Home], reloading: asyncio.Lock, serve: Callable[[], Awaitable[None]]
    ) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._home, self._reloading, self._serve = home, reloading, serve
        self._changed = asyncio.Event()
        self._listeners = contextlib.ExitStack()
        self._task: asyncio.Task[None] | None = None
        self._cut_off_at: dict[str, float] = {}
        self._tell_at: dict[str, float] = {}

    async def start(self) -> None:
        self._listeners.enter_context(self._store.listening(Topic.READY, self._on_ready))
        self._task = keep_going("agent monitor", self._run)

    async def close(self) -> None:
        await stop(self._task)
        self._listeners.close()

    async def home_changed(self) -> None:
        """Call this once the node's triggers follow the new home."""
        if self._store.database.shared:
            home = self._home()
            present = home.agents.keys() | home.broken.keys()
            await self._store.write(
                stranded.publish, self._runtime.node, str(home.path), home.enabled_triggers().keys(), present
            )
        self._changed.set()

    def _on_ready(self, agent: str, _at: float) -> None:
        # On a shared database, the runs of other nodes' agents would keep this busy.
        if agent not in self._runtime.agents and not self._store.database.shared:
            self._changed.set()

    async def _run(self) -> None:
        clock, shared = self._store.clock, self._store.database.shared
        while True:
            async with self._reloading:
                is_draining = await self._follow_renames()
                if shared and not await self._store.read(stranded.is_published, self._runtime.node):
                    await self.home_changed()
            next_look = min(await self._report_stranded(), clock.now() + INTERVAL_WHEN_SHARED if shared else math.inf)
            next_look = min([next_look, *self._runtime.expected_until.values()])
            if is_draining:
                await asyncio.sleep(INTERVAL_WHILE_RENAMING)
            else:
                await clock.wait(self._changed, next_look)

    async def _follow_renames(self) -> bool:
        """Complete the renames that are ready, and return whether any waits only for steps in flight."""
        store, home, now = self._store, self._home(), time.monotonic()
        waiting = {}
        for rename in await store.read(renames.movable, home, self._runtime.node):
            cut_off_at = self._cut_off_at.get(rename.old, now + renames.STEP_TIMEOUT)
            if now < cut_off_at and await store.read(renaming.is_at_work, rename.old):
                waiting[rename.old] = cut_off_at
            else:
                await renames.complete(store, home, rename)
                log.info("agent renamed", old=rename.old, new=rename.new)
        self._cut_off_at = waiting
        expected = self._runtime.expected_until
        self._runtime.expected_until = {name: until for name, until in expected.items() if until > store.clock.now()}
        if await bootstrap.load_renames(self._runtime, home) or self._runtime.expected_until != expected:
            await self._serve()
        return bool(waiting)

    async def _report_stranded(self) -> float:
        """Tell the owner of agents that have been stranded for a while, and return when the next one will be."""
        store, home = self._store, self._home()
        found = {each["agent"]: each for each in await store.read(stranded_agents, home)}
        reported, now = await store.read(stranded.reported), store.clock.now()
        if served_again := reported - found.keys():
            await store.write(stranded.clear_reports, served_again)
        tell_at = {}
        for name in found.keys() - reported:
            at = self._tell_at.get(name) or now + await self._grace(name, home)
            if now < at:
                tell_at[name] = at
            else:
                log.error("runs are stranded", agent=name, problem=describe(found[name]))
                await store.write(stranded.report, name, found[name]["blocks"], f"{describe(found[name])}.")
        self._tell_at = tell_at
        return min(tell_at.values(), default=math.inf)

    async def _grace(self, agent: str, home: Home) -> float:
        """An agent that this home never had may belong to a node that is only restarting."""
        if self._store.database.shared and agent not in await self._store.read(stranded.known_to_home, str(home.path)):
            return GRACE_FOR_OTHER_NODES
        return GRACE
