"""`Memory`, through which the agent loop and the daemon use state, notes, knowledge and skills."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

from ...state.common.blocking import in_thread
from ...state.db.store import Store
from ...state.db.transaction import Tx
from ...state.memory import bm25, collections, notes, revisions, thread_state
from ...state.memory.collections import Collection, newest_chunks
from ...state.queue.options import RunOptions
from ...state.rows import ChunkRow, RunRow, StateValueRow
from ...state.types import CollectionKind
from ..accounts import Account, Accounts
from ..definition import Agent
from ..models.catalog import Catalog
from ..tools.base import Harness, Tool
from .config import MemoryConfig
from .formatting import format_chunks, format_state
from .indexer import DocumentSource, Indexer
from .knowledge import KnowledgeFolder
from .retrieval import Retriever
from .scopes import all_collections, knowledge_collections, notes_collections, skills_collection
from .skill_tools import save_skill_tool, use_skill_tool
from .skills import Skills, has_skills
from .tools import memory_tools, stage_note

MAX_CHANGED_NOTES = 5
MAX_MATCHING_NOTES, MAX_NEWEST_NOTES, MAX_KNOWLEDGE_CHUNKS, MAX_MATCHING_SKILLS = 8, 5, 4, 3
MAX_NOTES_CHARS, MAX_KNOWLEDGE_CHARS, MAX_SKILLS_CHARS = 6000, 5000, 8000
"""These limits hold however large the model's context window is."""


class Recollection(NamedTuple):
    """The sections of a prompt that come from memory, formatted for the model."""

    state: str = ""
    notes: str = ""
    knowledge: str = ""


class _Candidates(NamedTuple):
    """What `recollect` reads from the database, in one transaction."""

    state: list[StateValueRow]
    newest_notes: list[ChunkRow]
    notes: bm25.SearchResult
    knowledge: bm25.SearchResult


class Memory:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig, accounts: Accounts) -> None:
        self._store = store
        self._catalog = catalog
        self._retriever = Retriever(store, catalog, config)
        self._indexer = Indexer(store)
        self._accounts = accounts
        self._closing_retrievers: list[asyncio.Task[None]] = []
        self._started = False

    async def start(self) -> None:
        self._started = True
        self._start_background_work()

    async def close(self) -> None:
        self._started = False
        await asyncio.gather(self._indexer.close(), self._retriever.close(), *self._closing_retrievers)

    def configure(self, accounts: Accounts, catalog: Catalog, config: MemoryConfig) -> None:
        if not self._retriever.is_configured_as(catalog, config):
            self._closing_retrievers.append(asyncio.create_task(self._retriever.close()))
            self._retriever = Retriever(self._store, catalog, config)
        self._accounts, self._catalog = accounts, catalog
        if self._started:
            self._start_background_work()

    def note_tools(self, agent: Agent) -> list[Tool]:
        return memory_tools(agent, self._store, self.recall)

    def skill_tools(self, agent: Agent) -> list[Tool]:
        tools = [save_skill_tool(agent)]
        if has_skills(agent):
            tools.append(use_skill_tool(self._skills(agent), partial(self._search_skills, agent)))
        return tools

    async def keep_note(self, agent: Agent, harness: Harness, title: str, text: str) -> None:
        stage_note(agent, harness, title, text[: notes.MAX_NOTE])

    async def skill_listing(self, agent: Agent) -> str:
        """Return the system prompt's list of skills: all of the owner's, and as many of the agent's own as fit."""
        if not has_skills(agent):
            return ""
        skills, lines, chars_left = await in_thread(self._skills(agent).all), [], MAX_SKILLS_CHARS
        for skill in skills.values():
            chars_left -= len(line := f"- {skill.name}: {skill.description}")
            if chars_left < 0 and skill.name not in agent.config.skills:
                lines.append(f"[{len(skills) - len(lines):,} more. Give use_skill a few words to find one.]")
                break
            lines.append(line)
        return "\n".join(["Your skills; read one with use_skill before you apply it:", *lines]) if lines else ""

    async def recollect(self, agent: Agent, run: RunRow, query: str, max_chars: int) -> Recollection:
        """Return what a run's first prompt shows from memory, in at most `max_chars` characters.

        That is the thread's state, the newest notes, and the notes and knowledge chunks that match the query.
        """
        await self._indexer.refresh(self._knowledge_folders(agent))
        candidates = await self._store.read(_read_candidates, agent, run.thread, query)
        newest = candidates.newest_notes
        if not (candidates.state or newest or candidates.knowledge.scope):
            return Recollection()
        account = self._account(agent, run)
        matching = await self._retriever.top_chunks(candidates.notes, query, MAX_MATCHING_NOTES, account)
        knowledge = await self._retriever.top_chunks(candidates.knowledge, query, MAX_KNOWLEDGE_CHUNKS, account)
        # The best three matches and the newest note go first, in case not all notes fit.
        note_chunks = _distinct([*matching[:3], *newest[:1], *matching, *newest])
        return await in_thread(_format_sections, candidates.state, note_chunks, knowledge, query, max_chars)

    async def changes_since(self, agent: Agent, thread: str, since: float, run_id: str, max_chars: int) -> list[str]:
        """Describe what the owner and other runs have done to the thread's state and notes since that time."""
        state, changed = await self._store.read(_read_changes, agent, thread, since, run_id)
        lines = [] if state is None else [f"Your state is now:\n{format_state(state, max_chars) or '(empty)'}"]
        return [*lines, f"These notes were written:\n{format_chunks(changed, '', max_chars)}"] if changed else lines

    async def recall(self, agent: Agent, run: RunRow, query: str, max_chars: int) -> str:
        """Answer the `recall` tool with the note that has this title, and the matching notes, documents and skills."""
        scope, account = notes_collections(agent, run.thread), self._account(agent, run)
        _, exact = await self._store.read(notes.find, scope, query) or (None, None)
        if exact and len(exact.text) > max_chars // 4:
            # A long note is returned whole and alone. If the result is truncated, the run can page through it.
            return f"- {exact.title}: {exact.text}"
        await self._indexer.refresh(self._knowledge_folders(agent))
        matching = await self._retriever.search(scope, query, MAX_MATCHING_NOTES, account)
        note_chunks = _distinct([exact, *matching] if exact else matching)
        folders = knowledge_collections(agent)
        knowledge = await self._retriever.search(folders, query, MAX_KNOWLEDGE_CHUNKS, account) if folders else []
        shown = await in_thread(_format_sections, [], note_chunks, knowledge, query, max_chars * 9 // 10)
        skills = await self._search_skills(agent, run, query) if has_skills(agent) else ""
        parts = (shown.notes, shown.knowledge and f"Documents:\n{shown.knowledge}", skills and f"Skills:\n{skills}")
        return "\n\n".join(filter(None, parts))

    async def _search_skills(self, agent: Agent, run: RunRow, query: str) -> str:
        account = self._account(agent, run)
        await self._indexer.refresh([self._skills(agent)])
        matching = await self._retriever.search([skills_collection(agent)], query, MAX_MATCHING_SKILLS, account)
        return format_chunks(matching, query, MAX_SKILLS_CHARS)

    def _start_background_work(self) -> None:
        folders = (folder for agent in self._accounts.agents.values() for folder in self._knowledge_folders(agent))
        self._indexer.start_refresh(folders)
        self._retriever.start(_sponsors(self._accounts))

    def _account(self, agent: Agent, run: RunRow) -> Account:
        return self._accounts.of(agent, RunOptions.from_json(run.options).daily_limits)

    def _knowledge_folders(self, agent: Agent) -> list[DocumentSource]:
        secrets = self._catalog.secrets
        return [KnowledgeFolder(agent, collection, secrets) for collection in knowledge_collections(agent)]

    def _skills(self, agent: Agent) -> Skills:
        return Skills(agent, self._catalog.secrets)


def _sponsors(accounts: Accounts) -> Callable[[Collection], list[Account]]:
    @cache
    def readers() -> dict[Collection, list[Agent]]:
        found = defaultdict(list)
        for _, agent in sorted(accounts.agents.items()):
            for collection in all_collections(agent):
                found[collection].append(agent)
        return found

    return lambda collection: [accounts.of(agent) for agent in readers().get(collection._replace(thread=""), ())]


def _read_candidates(tx: Tx, agent: Agent, thread: str, query: str) -> _Candidates:
    matching_notes = bm25.search(tx, notes_collections(agent, thread), query)
    return _Candidates(
        state=thread_state.values(tx, agent.name, thread),
        newest_notes=newest_chunks(tx, matching_notes.scope, MAX_NEWEST_NOTES),
        notes=matching_notes,
        knowledge=bm25.search(tx, knowledge_collections(agent), query),
    )


def _distinct(chunks: Iterable[ChunkRow]) -> list[ChunkRow]:
    return list({chunk.number: chunk for chunk in chunks}.values())


def _format_sections(
    state: list[StateValueRow], note_chunks: list[ChunkRow], knowledge: list[ChunkRow], query: str, max_chars: int
) -> Recollection:
    """Share `max_chars` among the sections. State comes first, and notes leave half of the rest to any knowledge."""
    state_text = format_state(state, max_chars)
    chars_left = max_chars - len(state_text)
    notes_text = format_chunks(note_chunks, query, min(chars_left // 2 if knowledge else chars_left, MAX_NOTES_CHARS))
    knowledge_text = format_chunks(knowledge, query, min(chars_left - len(notes_text), MAX_KNOWLEDGE_CHARS))
    return Recollection(state_text, notes_text, knowledge_text)


def _read_changes(
    tx: Tx, agent: Agent, thread: str, since: float, run_id: str
) -> tuple[list[StateValueRow] | None, list[ChunkRow]]:
    """Return the whole state if any of it has changed, and the newest notes that have."""
    state = collections.find(tx, Collection(CollectionKind.STATE, agent.name, thread))
    state_changed = state and revisions.made_by_others(tx, state.number, since, run_id)
    scope = [row for notebook in notes_collections(agent, thread) if (row := collections.find(tx, notebook))]
    newest = newest_chunks(tx, scope, MAX_CHANGED_NOTES)
    changed = [note for note in newest if note.at > since and note.run_id != run_id]
    return thread_state.values(tx, agent.name, thread) if state_changed else None, changed
