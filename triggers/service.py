"""Runs the sources of all kinds of trigger as one service of the daemon."""

import asyncio
from collections.abc import Collection, Mapping
from functools import partial
from typing import TypeVar

from ..state.common.secrets import Secrets
from ..state.common.tasks import keep_going, stop
from ..state.db.store import Store
from . import registry, self_scheduled
from .backpressure import Backpressure
from .base import AgentTriggers, Source, SourceContext
from .roster import Roster

S = TypeVar("S", bound=Source)


class TriggerService:
    def __init__(self, store: Store, secrets: Secrets, roster: Roster, tracked_tools: Collection[str] = ()) -> None:
        self._store, self._roster = store, roster
        context = SourceContext(store, secrets, Backpressure(store), tracked_tools, roster)
        self._sources = [source_class(context) for source_class in registry.source_classes()]
        self._tasks: list[asyncio.Task[None]] = []

    def source(self, source_class: type[S]) -> S:
        return next(source for source in self._sources if isinstance(source, source_class))

    async def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        """Serve the triggers of exactly these agents from now on. The caller has updated the roster with them."""
        agents = {name: self._roster.with_predecessors(agent) for name, agent in agents.items()}
        for source in self._sources:
            await source.configure(agents)
        await self._roster.finish_update()

    async def start(self) -> None:
        self._tasks = [keep_going(type(source).__name__, source.run) for source in self._sources]
        self._tasks.append(keep_going("scheduled runs", partial(self_scheduled.run, self._store)))
        if self._store.database.shared:
            self._tasks.append(keep_going("roster", self._roster.keep_renewing))

    async def close(self) -> None:
        await stop(*self._tasks)
        for source in self._sources:
            await source.close()
