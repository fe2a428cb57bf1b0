"""Which books an agent reads and writes."""

import os

from ...state.memory.collections import Collection
from ..definition import Agent


def notebook(agent: Agent, thread: str) -> Collection:
    chosen = agent.config.notes
    if chosen == "thread":
        return Collection("thread", agent.name, thread)
    return Collection("agent", agent.name) if chosen == "shared" else Collection("named", chosen.book)


def folders(agent: Agent) -> list[Collection]:
    """Agents that name the same folder share its index."""
    return [Collection("folder", name) for name in dict.fromkeys(map(os.path.normpath, agent.config.knowledge))]
