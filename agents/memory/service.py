"""What agents remember, as the loop and the daemon use it."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from ...state.common.blocking import in_thread
from ...state.db.store import Store
from ...state.db.transaction import Row, Tx
from ...state.memory import collections, notes, thread_state
from ...state.memory.bm25 import Found, search
from ...state.memory.collections import Collection
from ..definition import Agent
from ..models.catalog import Catalog
from ..tools.base import Harness, Tool
from .chunking import distinct, listing
from .config import MemoryConfig
from .indexer import DocumentSource, Indexer
from .knowledge import Folder
from .retrieval import Retriever
from .scopes import folders, notebook
from .skill_tools import save_skill_tool, use_skill_tool
from .skills import Skills, has_skills
from .tools import memory_tools, stage_note

RELEVANT, RECENT, PASSAGES, SKILLS = 8, 5, 4, 3
NOTES_ROOM, KNOWLEDGE_ROOM, SKILLS_ROOM = 6000, 5000, 8000
"""Characters, however large the model's window is."""


class Recollection(NamedTuple):
    state: str = ""
    notes: str = ""
    knowledge: str = ""


class Memory:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig) -> None:
        self._store = store
        self._catalog = catalog
        self._retriever = Retriever(store, catalog, config)
        self._indexer = Indexer(store)
        self._agents: Mapping[str, Agent] = {}
        self._retiring: list[asyncio.Task[None]] = []
        self._started = False

    async def start(self) -> None:
        self._started = True
        self._work_ahead()

    async def close(self) -> None:
        self._started = False
        await asyncio.gather(self._indexer.close(), self._retriever.close(), *self._retiring)

    def configure(self, agents: Mapping[str, Agent], catalog: Catalog, config: MemoryConfig) -> None:
        if not self._retriever.stands_for(catalog, config):
            self._retiring.append(asyncio.create_task(self._retriever.close()))
            self._retriever = Retriever(self._store, catalog, config)
        self._agents, self._catalog = agents, catalog
        if self._started:
            self._work_ahead()

    def note_tools(self, agent: Agent) -> list[Tool]:
        return memory_tools(agent, self._store, self.recall)

    def skill_tools(self, agent: Agent) -> list[Tool]:
        tools = [save_skill_tool(agent)]
        if has_skills(agent):
            tools.append(use_skill_tool(self._skills(agent), lambda words: self._skills_for(agent, words)))
        return tools

    async def keep_note(self, agent: Agent, harness: Harness, title: str, text: str) -> None:
        stage_note(agent, harness, title, text[: notes.MAX_NOTE])

    async def skill_listing(self, agent: Agent) -> str:
        """A line for each skill. The owner's are always named; the agent's own, as far as there is room."""
        if not has_skills(agent):
            return ""
        skills, lines, room = await in_thread(self._skills(agent).all), [], SKILLS_ROOM
        for skill in skills.values():
            room -= len(line := f"- {skill.name}: {skill.description}")
            if room < 0 and skill.name not in agent.config.skills:
                lines.append(f"[{len(skills) - len(lines):,} more. Give use_skill a few words to find one.]")
                break
            lines.append(line)
        return "\n".join(["Your skills; read one with use_skill before you apply it:", *lines]) if lines else ""

    async def recollect(self, agent: Agent, thread: str, query: str, room: int) -> Recollection:
        """For a wake: the state, the notes that bear on the query and the newest, and passages of `knowledge`."""
        await self._indexer.refresh(self._folders(agent))
        values, newest, own, known = await self._store.read(_gather, agent, thread, query)
        if not (values or newest or known.books):
            return Recollection()
        relevant = await self._retriever.best(own, query, RELEVANT)
        passages = await self._retriever.best(known, query, PASSAGES)
        # Should room run out, the latest note and the best matches have had their turn.
        chosen = distinct([*relevant[:3], *newest[:1], *relevant, *newest])
        return await in_thread(_recollection, values, chosen, passages, query, room)

    async def recall(self, agent: Agent, thread: str, query: str, room: int) -> str:
        """For the tool: a note asked for by its title, or else what matches among notes, documents and skills."""
        book = notebook(agent, thread)
        named = await self._store.read(notes.read, book, query)
        if named and len(named.text) > room // 4:
            return f"- {named.title}: {named.text}"  # If this is cut, the run can page through it.
        await self._indexer.refresh(self._folders(agent))
        found = distinct(filter(None, [named, *await self._retriever.find([book], query, RELEVANT)]))
        passages = await self._retriever.find(folders(agent), query, PASSAGES) if agent.config.knowledge else []
        _, noted, known = await in_thread(_recollection, [], found, passages, query, room * 9 // 10)
        skills = await self._skills_for(agent, query) if has_skills(agent) else ""
        parts = (noted, known and f"Documents:\n{known}", skills and f"Skills:\n{skills}")
        return "\n\n".join(filter(None, parts))

    async def _skills_for(self, agent: Agent, query: str) -> str:
        await self._indexer.refresh([self._skills(agent)])
        return listing(
            await self._retriever.find([Collection("skills", agent.name)], query, SKILLS), query, SKILLS_ROOM
        )

    def _work_ahead(self) -> None:
        self._indexer.begin(source for agent in self._agents.values() for source in self._folders(agent))
        self._retriever.start()

    def _folders(self, agent: Agent) -> list[DocumentSource]:
        return [Folder(agent, book, self._catalog.secrets) for book in folders(agent)]

    def _skills(self, agent: Agent) -> Skills:
        return Skills(agent, self._catalog.secrets)


def _gather(tx: Tx, agent: Agent, thread: str, query: str) -> tuple[list[Row], list[Row], Found, Found]:
    own = search(tx, [notebook(agent, thread)], query)
    newest = collections.newest(tx, own.books, RECENT)
    return thread_state.values(tx, agent.name, thread), newest, own, search(tx, folders(agent), query)


def _recollection(values: list[Row], chosen: list[Row], passages: list[Row], query: str, room: int) -> Recollection:
    state = _state(values, room)
    room -= len(state)
    noted = listing(chosen, query, min(room // 2 if passages else room, NOTES_ROOM))
    return Recollection(state, noted, listing(passages, query, min(room - len(noted), KNOWLEDGE_ROOM)))


def _state(values: list[Row], room: int) -> str:
    """A value is never cut. Where the window is too small for all, the longest are only named."""
    lines = {row.key: thread_state.line(row.key, row.value) for row in values}
    excess = sum(len(line) + 1 for line in lines.values()) - 1 - room
    for key in sorted(lines, key=lambda key: -len(lines[key])):
        if excess <= 0:
            break
        named = thread_state.line(key, "[too long to show]")
        excess -= len(lines[key]) - len(named)
        lines[key] = named
    return "\n".join(lines.values())[: max(room, 0)]
