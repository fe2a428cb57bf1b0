"""Which books an agent reads and writes."""

import os

from ...state.memory.collections import Book
from ..definition import Agent


def notebook(agent: Agent, thread: str) -> Book:
    chosen = agent.config.notes
    if chosen == "thread":
        return Book("thread", agent.name, thread)
    return Book("agent", agent.name) if chosen == "shared" else Book("named", chosen.book)


def folders(agent: Agent) -> list[Book]:
    """Agents that name the same folder share its index."""
    return [Book("folder", name) for name in dict.fromkeys(map(os.path.normpath, agent.config.knowledge))]
