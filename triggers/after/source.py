"""One agent's finished run as another's event."""

from collections.abc import Iterator, Mapping

from ...state.common.text import decode
from ...state.db.store import Store
from ...state.outbox.messages import AFTER
from ...state.queue import inbox, runs
from ..base import AgentTriggers
from ..routing import arrive
from .config import AfterTrigger


def subscriptions(agents: Mapping[str, AgentTriggers]) -> set[tuple[str, str, str]]:
    """The outbox messages that `after` triggers need, as agent, kind and target."""
    return {
        (trigger.after, kind, AFTER + agent.agent)
        for agent in agents.values()
        for trigger in _after_triggers(agent)
        for kind in ("done", "quiet")
    }


async def follow(store: Store, agent: AgentTriggers, run_id: str) -> None:
    run = await store.read(runs.find, run_id)
    if not run:
        raise LookupError(f"run {run_id} is no longer stored")
    body = {
        "agent": run.agent,
        "run_id": run.id,
        "thread": run.thread,
        "outcome": "quiet" if run.reason == "quiet" else "ok",
        "result": run.result,
        "output": run.output and decode(run.output),
    }
    for trigger in _after_triggers(agent):
        if trigger.after == run.agent:
            data = inbox.event_data("after", trigger.identity, run.ended_at, body=body)
            await store.write(inbox.accept, arrive(agent, trigger, data, key=run.id, depth=run.depth + 1))


def _after_triggers(agent: AgentTriggers) -> Iterator[AfterTrigger]:
    return (trigger for trigger in agent.triggers if isinstance(trigger, AfterTrigger))
