"""All triggers as one service of the daemon."""

import asyncio
from collections.abc import Mapping
from functools import partial

from ..state.common.secrets import Secrets
from ..state.common.tasks import keep_going, stop
from ..state.db.store import Store
from ..state.outbox.messages import AFTER
from . import self_scheduled
from .after import source
from .backpressure import Backpressure
from .base import AgentTriggers
from .files.source import Watcher
from .schedule.source import Timetable
from .webhook.asgi import Webhooks


class Triggers:
    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        room = Backpressure(store)
        self.webhooks = Webhooks(store, secrets, room)
        self._timetable = Timetable(store)
        self._watcher = Watcher(store, secrets, room)
        self._agents: Mapping[str, AgentTriggers] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        loops = {
            "time": self._timetable.run,
            "files": self._watcher.run,
            "wakes": partial(self_scheduled.run, self._store),
        }
        self._tasks = [keep_going(name, loop) for name, loop in loops.items()]

    async def arm(self, agents: Mapping[str, AgentTriggers]) -> None:
        """From now on exactly these agents have triggers; leave out those that are disabled."""
        self._agents = dict(agents)
        self.webhooks.arm(agents)
        await self._timetable.arm(agents)
        await self._watcher.arm(agents)

    async def fire_due(self) -> None:
        """Fire the slots and wakes that are due, without waiting for the timer."""
        await self._timetable.fire_due()
        await self_scheduled.fire_due(self._store)

    async def after(self, target: str, run_id: str) -> None:
        """Take the outbox's word that a run is done. Being told twice does no harm."""
        name = target.removeprefix(AFTER)
        if name not in self._agents:  # The outbox tries again, perhaps on a node that has it.
            raise LookupError(f"the agent {name} is not loaded")
        await source.follow(self._store, self._agents[name], run_id)

    async def close(self) -> None:
        await stop(*self._tasks)
        await self._watcher.close()
