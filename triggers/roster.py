"""Keeps the record of which triggers this home serves, and carries their state across edits."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..state.common.batching import batched
from ..state.db.store import Store
from ..state.db.transaction import Tx
from ..state.queue import leases, prechecks
from ..state.rows import ServedTriggerRow
from ..state.triggers import served
from ..state.triggers.keys import TriggerKey
from ..state.triggers.served import ONLY_HOME, Home, Traits
from .base import AgentTriggers, Trigger
from .succession import MAX_PREDECESSORS, Succession, match, traits_of

AGENTS_PER_COMMIT = 200
RENEWAL_INTERVAL = 3600


class _Edit(NamedTuple):
    """What has changed in one agent's triggers."""

    agent: str
    saved: list[tuple[TriggerKey, str]]
    retired: list[ServedTriggerRow]
    succession: Succession


@dataclass(eq=False)
class Roster:
    store: Store
    home: Home = ONLY_HOME
    agents: Collection[str] = ()
    """All agents that have a file in this home, whether or not they are served."""
    _predecessors: dict[str, dict[str, list[TriggerKey]]] = field(default_factory=dict)
    """By agent and identity, the triggers whose place a trigger has taken."""
    _enabled: Collection[str] = ()
    _broken: Collection[str] = ()
    _ever_here: set[TriggerKey] = field(default_factory=set)
    _renamed: dict[str, dict[str, str]] = field(default_factory=dict)
    _keys_elsewhere: set[TriggerKey] = field(default_factory=set)
    _known: set[TriggerKey] | None = None
    """The triggers that this home had when the node started, and all that the node has served since."""

    async def adopt(self, earlier: Mapping[str, Sequence[Trigger]]) -> None:
        """Record the triggers that agents had under a release which kept no such record."""
        known = {row.agent for row in await self.store.read(served.everything)}
        triggers = [
            (TriggerKey(agent, trigger.identity), traits_of(trigger).to_json())
            for agent in earlier.keys() - known
            for trigger in earlier[agent]
        ]
        for batch in batched(triggers, AGENTS_PER_COMMIT):
            await self.store.write(served.save, ONLY_HOME, batch)

    async def update(
        self, agents: Mapping[str, AgentTriggers], disabled: Collection[str] = (), broken: Collection[str] = ()
    ) -> None:
        """Record that the home now serves these agents. The triggers of a `broken` one are kept as they were."""
        self._enabled, self._broken = set(agents), set(broken).difference(agents, disabled)
        self.agents = {*agents, *disabled, *broken}
        rows = await self.store.read(served.everything)
        live_nodes = {node.id for node in await self.store.read(leases.live_nodes)}
        unread = self._unread(agents, rows)
        edits = await asyncio.to_thread(self._plan, agents, [row for row in rows if row not in unread], live_nodes)
        for batch in batched(edits, AGENTS_PER_COMMIT):
            await self.store.write(_apply, self.home, batch)
        if self.store.database.shared:
            await self.store.write(served.renew, self.home)
            # Of two nodes that drop a trigger at once, the later one to read sees that both have.
            self._keys_elsewhere = set(map(_key, [*unread, *await self.store.read(served.elsewhere, self.home.id)]))
            self._ever_here = {_key(row) for row in rows if row.home == self.home.id}
        self._renamed = {
            edit.agent: {
                old: new for old, new in edit.succession.runs.items() if old not in agents[edit.agent].identities
            }
            for edit in edits
            if edit.succession.runs
        }

    async def finish_update(self) -> None:
        """Carry over the runs that replaced triggers have made since `update`, now that they have stopped."""
        renamed, self._renamed = self._renamed, {}
        await asyncio.gather(*(self.store.write(served.take_over_runs, *edit) for edit in renamed.items()))

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL_INTERVAL)
            await self.store.write(served.renew, self.home)

    def with_predecessors(self, agent: AgentTriggers) -> AgentTriggers:
        found = self._predecessors.get(agent.agent)
        return replace(agent, predecessors=found) if found else agent

    def was_removed(self, key: TriggerKey) -> bool:
        """Whether a trigger that is not served here has been taken out, and is not merely out of this node's sight."""
        if key.agent in self._broken or key in self._keys_elsewhere:
            return False
        return not self.store.database.shared or key.agent in self._enabled or key in self._ever_here

    def _unread(self, agents: Mapping[str, AgentTriggers], rows: list[ServedTriggerRow]) -> list[ServedTriggerRow]:
        """Return the rows that another node of this home has stored for an edit which this one has yet to read."""
        if not self.store.database.shared:
            return []
        here = [row for row in rows if row.home == self.home.id and row.trigger and not row.retired]
        known = self._known = set(map(_key, here)) if self._known is None else self._known
        known.update(TriggerKey(name, identity) for name, agent in agents.items() for identity in agent.identities)
        return [row for row in here if _key(row) not in known]

    def _is_obsolete(self, row: ServedTriggerRow, wanted: Collection[TriggerKey]) -> bool:
        if row.home == self.home.id:
            return _key(row) not in wanted
        has_expired = row.home == ONLY_HOME.id or row.at < self.store.clock.now() - served.HOME_EXPIRES_AFTER
        return has_expired and row.agent in self._enabled

    def _plan(
        self, agents: Mapping[str, AgentTriggers], rows: list[ServedTriggerRow], live_nodes: set[str]
    ) -> list[_Edit]:
        by_agent: dict[str, list[ServedTriggerRow]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: (not row.retired, row.home == self.home.id)):
            by_agent[row.agent].append(row)
        others = {row.agent for row in rows if not row.retired and row.home != self.home.id and row.node in live_nodes}
        # The triggers of removed agents are found by their source or their pre-check, since there may be thousands.
        orphans: dict[str | None, dict[TriggerKey, Traits]] = defaultdict(dict)
        for row in rows:
            if row.agent not in self.agents and row.agent not in others:
                traits = Traits.from_json(row.traits)
                for clue in filter(None, (traits.source, traits.when)):
                    orphans[clue][_key(row)] = traits
        predecessors: dict[str, dict[str, list[TriggerKey]]] = defaultdict(dict)
        edits = []
        for name in {*agents, *by_agent}.difference(self._broken):
            triggers = agents[name].triggers if name in agents else ()
            wanted = {TriggerKey(name, trigger.identity): traits_of(trigger) for trigger in triggers}
            if name in agents and not triggers and self.store.database.shared:
                wanted[TriggerKey(name, "")] = Traits(kind="", source="")  # Other nodes must know of the agent too.
            edit = self._plan_agent(name, wanted, by_agent[name], orphans)
            if edit.saved or edit.retired:
                edits.append(edit)
            for key, traits in wanted.items():
                if traits.predecessors:
                    predecessors[name][key.trigger] = traits.predecessors
        self._predecessors = dict(predecessors)
        return edits

    def _plan_agent(
        self,
        agent: str,
        wanted: dict[TriggerKey, Traits],
        rows: list[ServedTriggerRow],
        orphans: Mapping[str | None, dict[TriggerKey, Traits]],
    ) -> _Edit:
        """Compare an agent's triggers with its rows, and fill in their predecessors. The last row of a key counts."""
        known = {_key(row): Traits.from_json(row.traits) for row in rows}
        current = {_key(row) for row in rows if not row.retired}
        changed = {key for key in known.keys() & wanted.keys() if not _same_work(known[key], wanted[key])}
        # An identity that goes to another trigger, as when names are swapped, does not take the first one's state.
        heirs = [wanted[key] for key in wanted.keys() - (current - changed)]
        moved = {key for key in changed if any(_same_work(known[key], heir) for heir in heirs)}
        new = {key: traits for key, traits in wanted.items() if key not in current or key in moved}
        gone = {key: traits for key, traits in known.items() if key not in wanted or key in moved}
        if not current:
            for clue in (clue for traits in new.values() for clue in (traits.source, traits.when)):
                gone |= list(orphans.get(clue, {}).items())[-MAX_PREDECESSORS:]
        staying = {key: traits for key, traits in wanted.items() if key not in new}
        succession = match(new, gone, current, staying)
        for key, traits in wanted.items():
            direct = succession.predecessors.get(key, [])
            earlier = [one for old in direct for one in gone[old].predecessors]
            earlier += known[key].predecessors if key in known else []
            traits.predecessors = [one for one in dict.fromkeys(direct + earlier) if one != key][:MAX_PREDECESSORS]
            former = [gone[old] for old in direct] + ([known[key]] if key in known and key not in moved else [])
            sources = dict.fromkeys(source for one in former for source in (one.source, *one.earlier_sources))
            traits.earlier_sources = [source for source in sources if source != traits.source][:MAX_PREDECESSORS]
        here = {_key(row): row.traits for row in rows if row.home == self.home.id and not row.retired}
        saved = [(key, text) for key, traits in wanted.items() if (text := traits.to_json()) != here.get(key)]
        retired = [row for row in rows if not row.retired and self._is_obsolete(row, wanted)]
        return _Edit(agent, saved, retired, succession)


def _key(row: ServedTriggerRow) -> TriggerKey:
    return TriggerKey(row.agent, row.trigger)


def _same_work(one: Traits, other: Traits) -> bool:
    return (one.source, one.when) == (other.source, other.when)


def _apply(tx: Tx, home: Home, edits: list[_Edit]) -> None:
    for edit in edits:
        prechecks.inherit(tx, edit.succession.prechecks)
        served.take_over_runs(tx, edit.agent, edit.succession.runs)
    served.retire(tx, [row for edit in edits for row in edit.retired])
    served.save(tx, home, [trigger for edit in edits for trigger in edit.saved])
