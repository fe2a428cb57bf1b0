"""Turns a finished run of one agent into an event of each agent that follows it.

The follower subscribes to the other agent's endings in the outbox, under the target `after:FOLLOWER`. The message is
stored together with the end of the run, so no crash can lose it.
"""

from collections.abc import Mapping

from ...state.common.text import decode
from ...state.db.store import Store
from ...state.db.transaction import Tx
from ...state.outbox.subscriptions import Subscription
from ...state.queue import inbox, renaming, runs
from ...state.rows import MessageRow
from ...state.triggers import served
from ...state.triggers.keys import FOLLOWER_PREFIX, TriggerKey
from ...state.types import EndReason, MessageKind, MessageStatus
from ..base import AgentTriggers, OutboxSource, triggers_of_kind
from ..routing import route
from .config import AfterTrigger


class AfterSource(OutboxSource):
    # Firing is quick and safe to repeat, so another node need not wait long before it takes a message over.
    lease = 5
    retries_forever = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self._agents: Mapping[str, AgentTriggers] = {}
        self._targets: set[str] = set()

    def configure(self, agents: Mapping[str, AgentTriggers]) -> set[Subscription]:
        subscriptions = {
            Subscription(trigger.after, kind, FOLLOWER_PREFIX + follower.agent)
            for follower, trigger in triggers_of_kind(AfterTrigger, agents.values())
            for kind in (MessageKind.DONE, MessageKind.QUIET)
        }
        self._agents, self._targets = agents, {subscription.target for subscription in subscriptions}
        return subscriptions

    def owns(self, target: str) -> bool:
        return target.startswith(FOLLOWER_PREFIX)

    def subscriber(self, subscription: Subscription) -> str:
        return _follower(subscription.target)

    def source_of(self, subscription: Subscription) -> str:
        return AfterTrigger(after=subscription.agent).source

    def can_deliver(self, target: str) -> bool:
        # A node that lacks the follower would fail, and so delay the message for the nodes that have it.
        return target in self._targets or not self._store.database.shared

    async def deliver(self, message: MessageRow) -> MessageStatus:
        name = _follower(message.target)
        if not (follower := self._agents.get(name)):
            raise LookupError(f"the agent {name} is not loaded")
        run = await self._store.read(runs.find, message.run_id) if message.run_id else None
        if not run:
            raise LookupError(f"run {message.run_id} is no longer stored")
        body = {
            "agent": run.agent,
            "run_id": run.id,
            "thread": run.thread,
            "outcome": "quiet" if run.reason == EndReason.QUIET else "ok",
            "result": run.result,
            "output": run.output and decode(run.output),
        }
        for trigger in await self._triggers_for(follower, run.agent):
            data = inbox.event_data(trigger.kind, trigger.identity, run.ended_at or message.created_at, body=body)
            # With the run's id as the key, a message that is delivered twice fires once.
            await self._store.write(_accept, route(follower, trigger, data, key=run.id, depth=run.depth + 1))
        return MessageStatus.SENT

    async def _triggers_for(self, follower: AgentTriggers, agent: str) -> list[AfterTrigger]:
        """Around a rename, the run and the follower's file on this node may have different names for the agent."""
        triggers = [trigger for _, trigger in triggers_of_kind(AfterTrigger, [follower])]
        if matching := [trigger for trigger in triggers if trigger.after == agent]:
            return matching
        return await self._store.read(_under_another_name, follower.agent, triggers, agent, agent not in self._agents)


def _under_another_name(
    tx: Tx, follower: str, triggers: list[AfterTrigger], agent: str, is_gone: bool
) -> list[AfterTrigger]:
    """Return the triggers that follow the agent by a known rename, or that followed it until its file went."""
    renamed = {old: new for old, new, _ in renaming.all_renames(tx)}
    source = AfterTrigger(after=agent).source
    return [
        trigger
        for trigger in triggers
        if renamed.get(trigger.after, trigger.after) == renamed.get(agent, agent)
        or (is_gone and source in served.sources(tx, TriggerKey(follower, trigger.identity)))
    ]


def _accept(tx: Tx, arrival: inbox.Arrival) -> None:
    # If the follower was renamed while this node was held up, another node may have fired under the new name.
    arrival.agent = renaming.present_name(tx, arrival.agent)
    inbox.accept(tx, arrival)


def _follower(target: str) -> str:
    return target.removeprefix(FOLLOWER_PREFIX)
