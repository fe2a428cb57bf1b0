"""An agent's scope: the collections that it reads and writes."""

import os

from ...state.memory.collections import Collection
from ...state.types import CollectionKind
from ..definition import Agent


def notes_collection(agent: Agent, thread: str) -> Collection:
    """Return the collection that holds the agent's notes in this thread, as the agent's `notes` key chooses."""
    setting = agent.config.notes
    if setting == "thread":
        return Collection(CollectionKind.THREAD_NOTES, agent.name, thread)
    if setting == "shared":
        return Collection(CollectionKind.AGENT_NOTES, agent.name)
    return Collection(CollectionKind.NAMED_NOTES, setting.book)


def knowledge_collections(agent: Agent) -> list[Collection]:
    """Return a collection for each `knowledge` folder. Agents that name the same folder share its collection."""
    folders = dict.fromkeys(map(os.path.normpath, agent.config.knowledge))
    return [Collection(CollectionKind.FOLDER, folder) for folder in folders]


def all_collections(agent: Agent) -> list[Collection]:
    """Return all that the agent searches. The notes of its threads stand here as one, with no thread."""
    return [notes_collection(agent, ""), *knowledge_collections(agent), skills_collection(agent)]


def skills_collection(agent: Agent) -> Collection:
    return Collection(CollectionKind.SKILLS, agent.name)
