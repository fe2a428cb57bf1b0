"""The events of one run. Large ones stay in the database and are read one at a time, as a batch can hold gigabytes."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from ..common.text import decode
from ..db.store import Store
from ..db.transaction import Tx
from . import journal
from .entries import AnswerEntry

T = TypeVar("T")
Event = dict[str, Any]

MAX_HELD, MAX_HELD_TOTAL = 256 * 1024, 1024 * 1024
"""The most bytes of JSON that stay in memory with a run: of one event, and of all."""
MAX_LOADED = 16 * 1024 * 1024
"""The most bytes of JSON that a tool is given at once."""

_turns: WeakKeyDictionary[Store, asyncio.Lock] = WeakKeyDictionary()


class StoredEvent(NamedTuple):
    number: int
    id: str
    kind: str
    size: int
    content_size: int | None
    """The size of the event's file, if one is stored."""
    held: str | None
    """The event's JSON, if it is small."""

    def json(self, tx: Tx) -> str:
        return self.held or data_of(tx, self.number)

    def content(self, tx: Tx) -> bytes:
        return tx.value("SELECT content FROM events WHERE number = :number", number=self.number)


def data_of(tx: Tx, number: int) -> str:
    return tx.value("SELECT data FROM events WHERE number = :number", number=number)


def event_with_file(tx: Tx, run_id: str, event_id: str) -> tuple[str, bytes] | None:
    """Return the JSON and the file of one of a run's events, which may be the answer to a question."""
    sql = "SELECT data, content FROM events WHERE run_id = :run_id AND id = :id AND content IS NOT NULL"
    return tx.first(sql, run_id=run_id, id=event_id)


def events_of(tx: Tx, run_id: str) -> list[StoredEvent]:
    """Return the events that woke a run, oldest first, without those that answered its questions."""
    size = "octet_length(data)" if tx.postgres else "length(CAST(data AS BLOB))"
    rows = tx.rows(
        f"""SELECT number, id, kind, {size}, length(content), CASE WHEN {size} <= :each
        AND {size} * (SELECT COUNT(*) FROM events WHERE run_id = :id) <= :total THEN data END
        FROM events WHERE run_id = :id ORDER BY number""",
        id=run_id,
        each=MAX_HELD,
        total=MAX_HELD_TOTAL,
    )
    events = [StoredEvent(*row) for row in rows]
    if len(events) < 2:
        return events
    answers = journal.select(tx, "run = (SELECT number FROM runs WHERE id = :id) AND kind = 'answer'", id=run_id)
    answering = {answer.event["id"] for answer in answers if isinstance(answer, AnswerEntry) and answer.event}
    return [event for event in events if event.id not in answering]


class Batch(NamedTuple):
    store: Store
    events: list[StoredEvent]

    @property
    def is_held(self) -> bool:
        return all(event.held for event in self.events)

    async def read(self, query: Callable[[Tx], T]) -> T:
        """Run a query that loads these events. Large batches take turns, so that their memory does not add up."""
        if self.is_held and sum(event.content_size or 0 for event in self.events) <= MAX_HELD_TOTAL:
            return await self.store.read(query)
        async with _turns.setdefault(self.store, asyncio.Lock()):
            return await self.store.read(query)

    def load_now(self, event: StoredEvent) -> Event:
        """Load an event in the calling thread."""
        return decode(event.held or self.store.read_now(event.json))

    def as_list(self) -> list[Event]:
        """Return the events for a tool. A large batch is a list that loads each event when it is used."""
        if sum(event.size for event in self.events) <= MAX_LOADED:
            return list(map(self.load_now, self.events))
        return _LazyList(UnloadedEvent(self, event) for event in self.events)


class UnloadedEvent(Mapping[str, Any]):
    """What a lazy list holds in place of an event. Only code that bypasses the list's methods sees one."""

    def __init__(self, batch: Batch, event: StoredEvent) -> None:
        self._batch, self._event = batch, event

    def load(self) -> Event:
        return self._batch.load_now(self._event)

    def __getitem__(self, key: str) -> Any:
        return self.load()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.load())

    def __len__(self) -> int:
        return len(self.load())

    def __repr__(self) -> str:
        return repr(self.load())


class _LazyList(list[Any]):
    def __iter__(self) -> Iterator[Any]:
        return map(_loaded, super().__iter__())

    def __reversed__(self) -> Iterator[Any]:
        return map(_loaded, super().__reversed__())

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LazyList(found) if isinstance(index, slice) else _loaded(found)


def _loaded(item: Any) -> Any:
    return item.load() if isinstance(item, UnloadedEvent) else item
