"""An in-memory table of when each agent or target next has work, so that nothing has to poll the database."""

import asyncio
import contextlib
import heapq
import math
from collections.abc import Callable, Iterable, Iterator

from ..state.db.store import Store
from ..state.db.transaction import Tx
from ..state.types import Topic


class DueTimes:
    """The earliest due time of each subject of a topic.

    Signals keep the table up to date. A signal can be lost with the process that sent it, so a periodic sweep also
    reads all due times from the database with `query`.
    """

    def __init__(
        self, store: Store, topic: Topic, query: Callable[[Tx], Iterable[tuple[str, float]]], sweep_interval: float
    ) -> None:
        self._store = store
        self._topic = topic
        self._query = query
        self._sweep_interval = sweep_interval
        self._sweep_at = 0.0
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        """An entry that differs from `_times` is out of date, and is skipped."""
        self._changed = asyncio.Event()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            self._store.listening(self._topic, self.add),
            self._store.listening(Topic.MISSED, lambda _subject, _at: self.request_sweep()),
        ):
            yield

    def add(self, subject: str, at: float) -> None:
        """Note that the subject has work at this time, unless it is already due earlier."""
        if at < self._times.get(subject, math.inf):
            self._times[subject] = at
            heapq.heappush(self._heap, (at, subject))
            if len(self._heap) > 2 * len(self._times) + 100:
                self._heap = sorted((at, subject) for subject, at in self._times.items())
            self._changed.set()

    def pop_due(self, now: float) -> str | None:
        """Remove and return the subject that has been due for longest. The caller adds it again if work is left."""
        while self._heap and self._heap[0][0] <= now:
            at, subject = heapq.heappop(self._heap)
            if self._times.get(subject) == at:
                del self._times[subject]
                return subject
        return None

    def request_sweep(self) -> None:
        self._sweep_at = 0.0
        self._changed.set()

    def needs_sweep(self) -> bool:
        # A sweep that lies too far ahead means that the clock was set back.
        return not 0 < self._sweep_at - self._store.clock.now() <= 2 * self._sweep_interval

    async def sweep(self) -> None:
        self._sweep_at = self._store.clock.now() + self._sweep_interval
        for subject, at in await self._store.read(self._query):
            self.add(subject, at)

    async def wait(self, *, busy: bool = False) -> None:
        """Return when the table changes, a sweep is needed or, unless the caller is `busy`, a subject is due."""
        next_due = self._heap[0][0] if self._heap and not busy else math.inf
        await self._store.clock.wait(self._changed, min(next_due, self._sweep_at))

    def interrupt(self) -> None:
        """End the current `wait`, or the next one."""
        self._changed.set()
