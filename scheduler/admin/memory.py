"""The owner's reports and actions on notes and state, for the commands, the API and the page.

Each is a transaction, such as `await store.try_read(memory.list_notes, agent)`, where `agent` is an `Agent` or,
for state, its name. With no `thread`, a report covers all of the agent's threads and an action its main one.
"""

from typing import TYPE_CHECKING, Any

from ...agents.memory.scopes import notebook
from ...state.common.secrets import Secrets
from ...state.common.text import clean, decode
from ...state.db.transaction import Row, Tx
from ...state.memory import collections, notes, revisions, thread_state
from ...state.memory.bm25 import Found, rank
from ...state.memory.collections import Collection
from ...state.queue.inbox import MAIN_THREAD
from ..reports import NotFoundError, UsageError
from ..reports.history import Report, time_of

if TYPE_CHECKING:
    from ...agents.definition import Agent

ALL = 2**62
MAX_FOUND = 20
MAX_THREADS_SEARCHED = 1000


def list_notes(tx: Tx, agent: "Agent", *, thread: str | None = None, limit: int = ALL) -> list[Report]:
    shelf = _notebooks(tx, agent, thread)
    return note_reports(shelf, collections.newest(tx, shelf, limit))


def find_notes(tx: Tx, agent: "Agent", query: str, *, thread: str | None = None) -> Found:
    """By text. `Retriever.best` adds meaning."""
    shelf = [book for book in _notebooks(tx, agent, thread) if book.size]
    if len(shelf) > MAX_THREADS_SEARCHED:
        raise UsageError(f"{agent.name} has notes in {len(shelf):,} threads; name the thread to search")
    return Found(shelf, rank(tx, shelf, query))


def search_notes(
    tx: Tx, agent: "Agent", query: str, *, thread: str | None = None, limit: int = MAX_FOUND
) -> list[Report]:
    """By text, the best first."""
    found = find_notes(tx, agent, query, thread=thread)
    return note_reports(found.books, [hit.passage for hit in found.hits[:limit]])


def note(tx: Tx, agent: "Agent", title: str, *, thread: str | None = None) -> Report:
    book = _notebook(agent, thread)
    if row := notes.read(tx, book, title):
        return _note_report(row, book.thread)
    where = f" in the thread {book.thread!r}" if book.thread else ""
    raise NotFoundError(f"{agent.name} has no note {title!r}{where}")


def note_history(tx: Tx, agent: "Agent", title: str, *, thread: str | None = None, limit: int = ALL) -> list[Report]:
    """Every version, newest first. `text` is null where it was removed, and `run_id` where the owner did it."""
    shelf = _notebooks(tx, agent, thread)
    if versions := revisions.history(tx, shelf, notes.key_of(title), limit):
        return note_reports(shelf, versions)
    raise NotFoundError(f"{agent.name} never had a note {title!r}")


def set_note(tx: Tx, secrets: Secrets, agent: "Agent", title: str, text: str, *, thread: str | None = None) -> Report:
    """Add a note, or rewrite the one with this title."""
    draft = notes.draft(secrets.scrub(title), secrets.scrub(text))
    notes.write(tx, _notebook(agent, thread), draft)
    return note(tx, agent, draft.title, thread=thread)


def remove_note(tx: Tx, agent: "Agent", title: str, *, thread: str | None = None) -> Report:
    removed = note(tx, agent, title, thread=thread)
    notes.remove(tx, _notebook(agent, thread), title)
    return removed


def note_reports(shelf: list[Row], rows: list[Row]) -> list[Report]:
    threads = {book.number: book.thread for book in shelf}
    return [_note_report(row, threads[row.book]) for row in rows]


def list_state(tx: Tx, agent: str, *, thread: str | None = None, holding: str = "") -> list[Report]:
    rows = sorted(thread_state.values(tx, agent, thread and clean(thread)), key=lambda row: -row.at)
    rows = [row for row in rows if holding.casefold() in thread_state.line(row.key, row.value).casefold()]
    return [_state_report(row, row.value, row.thread) for row in rows]


def newest_state(tx: Tx, agent: str, limit: int) -> list[Report]:
    return [_state_report(row, row.value, row.thread) for row in thread_state.newest(tx, agent, limit)]


def state_history(tx: Tx, agent: str, key: str, *, thread: str | None = None) -> list[Report]:
    shelf = _books_of_threads(tx, Collection("state", agent), thread)
    threads = {book.number: book.thread for book in shelf}
    if versions := revisions.history(tx, shelf, clean(key), ALL):
        return [_state_report(row, row.text, threads[row.book]) for row in versions]
    raise NotFoundError(f"{agent} never had the state {key!r}")


def set_state(
    tx: Tx, secrets: Secrets, agent: str, values: dict[str, Any], *, thread: str | None = None
) -> list[Report]:
    """Set these keys, all or none; null removes one. Returns the thread's state."""
    changes = dict(thread_state.draft(key, value) for key, value in secrets.scrub_all(values).items())
    thread_state.write_within_room(tx, agent, _or_main(thread), changes)
    return list_state(tx, agent, thread=_or_main(thread))


def remove_state(tx: Tx, agent: str, key: str, *, thread: str | None = None) -> list[Report]:
    if not thread_state.write(tx, agent, _or_main(thread), clean(key), None):
        raise NotFoundError(f"{agent} has no state {key!r} in the thread {_or_main(thread)!r}")
    return list_state(tx, agent, thread=_or_main(thread))


def _or_main(thread: str | None) -> str:
    return clean(thread or MAIN_THREAD)


def _notebook(agent: "Agent", thread: str | None) -> Collection:
    return notebook(agent, _or_main(thread))


def _notebooks(tx: Tx, agent: "Agent", thread: str | None) -> list[Row]:
    book = _notebook(agent, thread)
    return _books_of_threads(tx, book, thread) if book.thread else list(filter(None, [collections.find(tx, book)]))


def _books_of_threads(tx: Tx, book: Collection, thread: str | None) -> list[Row]:
    if thread is None:
        return notes.of_threads(tx, book.kind, book.owner)
    return list(filter(None, [collections.find(tx, book._replace(thread=clean(thread)))]))


def _note_report(row: Row, thread: str) -> Report:
    return {"title": row.title, "text": row.text, "thread": thread or None} | _origin(row)


def _state_report(row: Row, value: str | None, thread: str) -> Report:
    return {"key": row.key, "value": value and decode(value), "thread": thread} | _origin(row)


def _origin(row: Row) -> Report:
    return {"time": time_of(row.at), "run_id": row.run_id}
