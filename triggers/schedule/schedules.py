"""The ticks of each kind of schedule. They follow from the schedule and its cursor alone.

The text of a schedule, as `str` gives it, is stored with its cursor to tell when the schedule has changed.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from . import cron

MAX_CAUGHT_UP = 100
"""How many late ticks get a run with `catch_up: all`."""
MAX_MISSED_EVENTS = 20
"""How many missed ticks get an event each. More than that share one event."""
_MAX_LISTED = MAX_CAUGHT_UP + MAX_MISSED_EVENTS
_MAX_COMPARED = 1000


@dataclass(frozen=True, slots=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def ticks_after(self, cursor: float) -> Iterator[float]:
        return cron.ticks_after(self.expression, self.zone, cursor)

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"


@dataclass(frozen=True, slots=True)
class Every:
    """A fixed interval. It counts from its cursor, which is its last tick or the time when it was first loaded."""

    seconds: float

    def ticks_after(self, cursor: float, skip: int = 0) -> Iterator[float]:
        return (cursor + number * self.seconds for number in count(skip + 1))

    def __str__(self) -> str:
        return f"every {self.seconds}"


@dataclass(frozen=True, slots=True)
class Once:
    at: float

    def ticks_after(self, cursor: float) -> Iterator[float]:
        return iter([self.at] if self.at > cursor else [])

    def __str__(self) -> str:
        return f"at {self.at}"


Schedule = Cron | Every | Once


def parse(text: str) -> Schedule:
    """Return the schedule that `str` gave this text for."""
    kind, _, rest = text.partition(" ")
    if kind in ("every", "at"):
        return (Every if kind == "every" else Once)(float(rest))
    expression, _, zone = text.rpartition(" ")
    return Cron(expression, ZoneInfo(zone))


def first_shared_tick(new: Cron | Once, old: Schedule, cursor: float, until: float) -> float | None:
    """Return the first tick up to a time that the old schedule still owes, and that the new one has too."""
    for _ in range(_MAX_COMPARED):
        owed = next(old.ticks_after(cursor), math.inf)
        if owed > until or (tick := next(new.ticks_after(owed - 1), math.inf)) > until:
            return None
        if tick == owed:
            return tick
        cursor = owed if isinstance(old, Every) else max(owed, tick - 1)
    return None


class Backlog(NamedTuple):
    """The ticks in a span of time. Only the latest are listed, and the earlier ones are counted."""

    unlisted: int
    ticks: tuple[float, ...]


# Agents with the same schedule mostly have the same cursor too, so these two functions cache their results.
@lru_cache(maxsize=1024)
def next_tick(schedule: Schedule, cursor: float) -> float:
    return next(schedule.ticks_after(cursor), math.inf)


@lru_cache(maxsize=256)
def backlog(schedule: Schedule, cursor: float, until: float) -> Backlog:
    if isinstance(schedule, Every):
        skipped = max(0, int((until - cursor) / schedule.seconds) - _MAX_LISTED - 1)
        ticks = schedule.ticks_after(cursor, skipped)
    else:
        skipped, ticks = 0, schedule.ticks_after(cursor)
    latest = deque(enumerate(takewhile(lambda tick: tick <= until, ticks), skipped), maxlen=_MAX_LISTED)
    return Backlog(latest[0][0] if latest else 0, tuple(tick for _, tick in latest))
