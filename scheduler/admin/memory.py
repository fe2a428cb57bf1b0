"""The owner's reports and actions on notes and thread state, which the commands, the API and the web page share.

Each is a transaction, called like `await store.try_read(memory.list_notes, agent)`. The functions for notes take an
`Agent`, and those for state take its name. With no `thread`, a list covers all of the agent's threads, and a change or
the lookup of one note goes to its main thread.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from pydantic import JsonValue

from ...agents.memory.scopes import notes_collections
from ...state.common.clock import iso
from ...state.common.secrets import Secrets
from ...state.common.text import clean, decode
from ...state.db.transaction import Tx
from ...state.memory import bm25, collections, notes, revisions, thread_state
from ...state.memory.collections import Collection
from ...state.queue.inbox import MAIN_THREAD
from ...state.rows import ChunkRow, CollectionRow, RevisionRow, StateValueRow
from ...state.types import CollectionKind
from ..reports import NotFoundError, UsageError

if TYPE_CHECKING:
    from ...agents.definition import Agent

NO_LIMIT = 2**62
MAX_MATCHES = 20
MAX_THREADS_SEARCHED = 1000


class NoteReport(TypedDict):
    """A note, or one version of it."""

    title: str
    text: str | None
    """It is None only in a history, for the version that removed the note."""
    thread: str | None
    """It is None for a note that all threads share."""
    time: str
    run_id: str | None
    """It is None if the owner made the change."""


class StateReport(TypedDict):
    """A value of a thread's state, or one version of it."""

    key: str
    value: JsonValue
    """It is None only in a history, for the version that removed the value."""
    thread: str
    time: str
    run_id: str | None
    """It is None if the owner made the change."""


def list_notes(tx: Tx, agent: "Agent", *, thread: str | None = None, limit: int = NO_LIMIT) -> list[NoteReport]:
    scope = _notes_scope(tx, agent, thread)
    return note_reports(scope, collections.newest_chunks(tx, scope, limit))


def text_search(tx: Tx, agent: "Agent", query: str, *, thread: str | None = None) -> bm25.SearchResult:
    """Search the notes by text. Pass the result to `Retriever.top_chunks` to add semantic search."""
    scope = [collection for collection in _notes_scope(tx, agent, thread) if collection.size]
    if len(scope) > MAX_THREADS_SEARCHED:
        raise UsageError(f"{agent.name} has notes in {len(scope):,} threads; name the thread to search")
    return bm25.SearchResult(scope, bm25.rank(tx, scope, query))


def search_notes(
    tx: Tx, agent: "Agent", query: str, *, thread: str | None = None, limit: int = MAX_MATCHES
) -> list[NoteReport]:
    """Return the notes that match by text, best first."""
    result = text_search(tx, agent, query, thread=thread)
    return note_reports(result.scope, [hit.chunk for hit in result.hits[:limit]])


def get_note(tx: Tx, agent: "Agent", title: str, *, thread: str | None = None) -> NoteReport:
    scope = _notes_collections(agent, thread)
    if found := notes.find(tx, scope, title):
        collection, row = found
        return _note_report(row, collection.thread)
    where = f" in the thread {scope[0].thread!r}" if scope[0].thread else ""
    raise NotFoundError(f"{agent.name} has no note {title!r}{where}")


def note_history(
    tx: Tx, agent: "Agent", title: str, *, thread: str | None = None, limit: int = NO_LIMIT
) -> list[NoteReport]:
    """Return every version of the note, newest first."""
    scope = _notes_scope(tx, agent, thread)
    if versions := revisions.history(tx, scope, notes.key_of(title), limit):
        return note_reports(scope, versions)
    raise NotFoundError(f"{agent.name} never had a note {title!r}")


def set_note(
    tx: Tx, secrets: Secrets, agent: "Agent", title: str, text: str, *, thread: str | None = None
) -> NoteReport:
    """Add a note, or rewrite the one with this title."""
    draft = notes.draft(secrets.scrub(title), secrets.scrub(text))
    notes.replace(tx, _notes_collections(agent, thread), draft)
    return get_note(tx, agent, draft.title, thread=thread)


def remove_note(tx: Tx, agent: "Agent", title: str, *, thread: str | None = None) -> NoteReport:
    removed = get_note(tx, agent, title, thread=thread)
    notes.remove_from_all(tx, _notes_collections(agent, thread), title)
    return removed


def note_reports(scope: list[CollectionRow], rows: Sequence[ChunkRow | RevisionRow]) -> list[NoteReport]:
    threads = {collection.number: collection.thread for collection in scope}
    return [_note_report(row, threads[row.book]) for row in rows]


def list_state(tx: Tx, agent: str, *, thread: str | None = None, containing: str = "") -> list[StateReport]:
    """Return the values whose key or JSON contains the given text in any case, newest first."""
    rows = sorted(thread_state.values(tx, agent, thread and clean(thread)), key=lambda row: -row.at)
    rows = [row for row in rows if containing.casefold() in thread_state.line(row.key, row.value).casefold()]
    return [_state_report(row, row.value, row.thread) for row in rows]


def newest_state(tx: Tx, agent: str, limit: int) -> list[StateReport]:
    return [_state_report(row, row.value, row.thread) for row in thread_state.newest(tx, agent, limit)]


def state_history(tx: Tx, agent: str, key: str, *, thread: str | None = None) -> list[StateReport]:
    scope = _thread_scope(tx, CollectionKind.STATE, agent, thread)
    threads = {collection.number: collection.thread for collection in scope}
    if versions := revisions.history(tx, scope, clean(key), NO_LIMIT):
        return [_state_report(row, row.text, threads[row.book]) for row in versions]
    raise NotFoundError(f"{agent} never had the state {key!r}")


def set_state(
    tx: Tx, secrets: Secrets, agent: str, values: Mapping[str, JsonValue], *, thread: str | None = None
) -> list[StateReport]:
    """Set all of these keys or none, and return the thread's state. A value of None removes its key."""
    changes = dict(thread_state.draft(key, value) for key, value in secrets.scrub_all(dict(values)).items())
    thread_state.write_all(tx, agent, _thread_or_main(thread), changes)
    return list_state(tx, agent, thread=_thread_or_main(thread))


def remove_state(tx: Tx, agent: str, key: str, *, thread: str | None = None) -> list[StateReport]:
    thread = _thread_or_main(thread)
    if not thread_state.write(tx, agent, thread, clean(key), None):
        raise NotFoundError(f"{agent} has no state {key!r} in the thread {thread!r}")
    return list_state(tx, agent, thread=thread)


def _thread_or_main(thread: str | None) -> str:
    return clean(thread or MAIN_THREAD)


def _notes_collections(agent: "Agent", thread: str | None) -> list[Collection]:
    return notes_collections(agent, _thread_or_main(thread))


def _notes_scope(tx: Tx, agent: "Agent", thread: str | None) -> list[CollectionRow]:
    """Return the collections that a list of the agent's notes covers."""
    *shared, own = _notes_collections(agent, thread)
    stored = [row for collection in shared for row in _if_stored(tx, collection)]
    return stored + _thread_scope(tx, own.kind, own.owner, thread)


def _thread_scope(tx: Tx, kind: CollectionKind, agent: str, thread: str | None) -> list[CollectionRow]:
    """Return the thread's collection of this kind, or those of all the agent's threads if `thread` is None."""
    if thread is None:
        return collections.of_all_threads(tx, kind, agent)
    return _if_stored(tx, Collection(kind, agent, clean(thread)))


def _if_stored(tx: Tx, collection: Collection) -> list[CollectionRow]:
    row = collections.find(tx, collection)
    return [row] if row else []


def _note_report(row: ChunkRow | RevisionRow, thread: str) -> NoteReport:
    return NoteReport(title=row.title, text=row.text, thread=thread or None, time=iso(row.at), run_id=row.run_id)


def _state_report(row: StateValueRow | RevisionRow, encoded: str | None, thread: str) -> StateReport:
    value = encoded and decode(encoded)
    return StateReport(key=row.key, value=value, thread=thread, time=iso(row.at), run_id=row.run_id)
