import asyncio
import time
from zoneinfo import ZoneInfo

import pytest
from pydantic import TypeAdapter

from wakeful.state.common.secrets import Secrets
from wakeful.state.common.text import decode
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store
from wakeful.state.queue import definitions, leases, runs
from wakeful.state.triggers import served
from wakeful.triggers import self_scheduled
from wakeful.triggers.base import AgentTriggers
from wakeful.triggers.registry import TriggerConfig
from wakeful.triggers.roster import Roster
from wakeful.triggers.schedule.source import ScheduleSource
from wakeful.triggers.service import TriggerService
from wakeful.triggers.webhook.source import WebhookSource

PARSE = TypeAdapter(list[TriggerConfig]).validate_python


class Rig:
    """Triggers on a real store, with nothing that works their runs."""

    def __init__(self, store, folder, home="one"):
        self.store, self.folder = store, folder
        self.variables = {"HOOK": "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQ=", "OLD_HOOK": "whsec_b2xkZXItb2xkZXItb2xkZXI="}
        self.service = None
        self.home = served.Home(home, f"node of {home}") if store.database.shared else served.ONLY_HOME

    def agent(self, *triggers, name="a", thread=None, own_threads=False, zone="UTC", keeps_history=False):
        workspace = self.folder / "work" / name
        return AgentTriggers(name, PARSE(triggers), thread, own_threads, workspace, ZoneInfo(zone), keeps_history)

    async def start(self, *agents, **others):
        """Start, or restart."""
        await self.stop()
        self.roster = Roster(self.store, self.home)
        self.service = TriggerService(self.store, Secrets(self.variables), self.roster)
        await self.reload(*agents, **others)
        await self.service.start()

    async def reload(self, *agents, **others):
        by_name = {agent.agent: agent for agent in agents}
        await self.roster.update(by_name, **others)
        await self.service.configure(by_name)

    def served(self, agent):
        return self.roster.with_predecessors(agent)

    async def stop(self):
        if self.service:
            await self.service.close()
            self.service = None

    async def pass_time(self, seconds):
        self.store.clock.advance(seconds)
        await self.fire_due()

    async def fire_due(self):
        await self.service.source(ScheduleSource).follow_clock()
        await self_scheduled.fire_due(self.store)

    @property
    def webhooks(self):
        return self.service.source(WebhookSource).app

    def rows(self, sql):
        return self.store.read_now(lambda tx: tx.rows(sql))

    def events(self):
        return [row._replace(data=decode(row.data)) for row in self.rows("SELECT * FROM events ORDER BY number")]

    def runs(self):
        return self.rows("SELECT * FROM runs ORDER BY number")

    async def until_events(self, count, timeout=15):
        deadline = time.monotonic() + timeout
        while len(events := self.events()) < count:
            assert time.monotonic() < deadline, f"only {len(events)} of {count} events came"
            await asyncio.sleep(0.02)
        return events

    async def hear_problems(self):
        await self.store.write(
            lambda tx: tx.execute("INSERT INTO subscriptions (agent, kind, target) VALUES ('*', 'problem', 'owner')")
        )

    def problems(self):
        return self.rows("SELECT cause, detail FROM outbox WHERE kind = 'problem' ORDER BY number")

    async def claim(self, agent="a"):
        await self.store.write(definitions.save, agent, "", None)
        return (await self.store.write(leases.claim, "node", agent, leases.Capacity(8), 1)).runs[0]

    async def end(self, run_id, **ending):
        await self.store.write(lambda tx: runs.end(tx, runs.lock(tx, run_id), runs.Ending("done", **ending)))


@pytest.fixture
async def rig(store, tmp_path):
    rig = Rig(store, tmp_path)
    yield rig
    await rig.stop()


@pytest.fixture
async def other_node(rig, database_url):
    other = Rig(Store(Database(rig.folder / "state", database_url), rig.store.clock), rig.folder, "two")
    yield other
    await other.stop()
    await other.store.close()
