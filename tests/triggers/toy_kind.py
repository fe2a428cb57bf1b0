"""A toy kind of trigger, `lines: FILE`, which fires once for each line of a file.

`test_new_kind.py` installs this module as `triggers/lines/kind.py` in a copy of the package.
"""

import asyncio

from wakeful.state.queue.inbox import event_data
from wakeful.state.triggers import cursors
from wakeful.triggers.base import Source, Trigger, triggers_of_kind
from wakeful.triggers.routing import route


class LinesTrigger(Trigger):
    kind = "lines"
    lines: str
    password_env: str

    def describe_event(self, home_zone):
        return f"On a new line in {self.lines}"

    def problems(self, secrets):
        return [] if secrets.find(self.password_env) else [(("password_env",), "the password is not set")]

    def fire_times(self, tx, agent, after):
        return [after + 60]


class LinesSource(Source):
    def __init__(self, context):
        self._store, self._secrets, self._backpressure = context.store, context.secrets, context.backpressure
        self._triggers = []

    async def configure(self, agents):
        self._triggers = list(triggers_of_kind(LinesTrigger, agents.values()))

    async def run(self):
        while True:
            for agent, trigger in self._triggers:
                await self._poll(agent, trigger)
            await asyncio.sleep(0.02)

    async def _poll(self, agent, trigger):
        key = cursors.CursorKey(agent.agent, trigger.kind, trigger.identity)
        position = await self._store.read(cursors.read, key)
        lines = (agent.workspace / trigger.lines).read_text().splitlines()
        start = int(position or 0)
        if len(lines) > start:
            stop = start + await self._backpressure.admit(agent.agent, len(lines) - start)
            events = [self._event(agent, trigger, line) for line in lines[start:stop]]
            await self._store.write(cursors.advance, key, position, str(stop), events)

    def _event(self, agent, trigger, line):
        data = event_data(trigger.kind, trigger.identity, self._store.clock.now(), body=self._secrets.scrub(line))
        return route(agent, trigger, data, as_sent={"body": line}, secrets=self._secrets)
