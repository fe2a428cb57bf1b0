"""An agent's scope: the collections that it reads and writes."""

import os

from ...state.memory.collections import Collection
from ...state.types import CollectionKind
from ..definition import Agent


def notes_collections(agent: Agent, thread: str) -> list[Collection]:
    """Return the collections of notes that the agent sees in this thread. It writes to the first.

    The agent's `notes` key chooses that one. The narrower ones follow, so that widening the key forgets nothing.
    """
    setting = agent.config.notes
    own = [Collection(CollectionKind.THREAD_NOTES, agent.name, thread)]
    if setting == "thread":
        return own
    shared = [Collection(CollectionKind.AGENT_NOTES, agent.name), *own]
    return shared if setting == "shared" else [Collection(CollectionKind.NAMED_NOTES, setting.book), *shared]


def knowledge_collections(agent: Agent) -> list[Collection]:
    """Return a collection for each `knowledge` folder. Agents that name the same folder share its collection."""
    folders = dict.fromkeys(map(os.path.normpath, agent.config.knowledge))
    return [Collection(CollectionKind.FOLDER, folder) for folder in folders]


def all_collections(agent: Agent) -> list[Collection]:
    """Return all that the agent searches. The notes of its threads stand here as one, with no thread."""
    return [*notes_collections(agent, ""), *knowledge_collections(agent), skills_collection(agent)]


def skills_collection(agent: Agent) -> Collection:
    return Collection(CollectionKind.SKILLS, agent.name)
