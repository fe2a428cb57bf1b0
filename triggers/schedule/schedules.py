"""When a time trigger is due, as a function of its cursor alone."""

import hashlib
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..base import AgentTriggers
from . import cron
from .config import AtTrigger, CronTrigger, EveryTrigger, TimeTrigger

MAX_CAUGHT_UP = 100
MAX_MISSED_SINGLY = 20
_LISTED = MAX_CAUGHT_UP + MAX_MISSED_SINGLY


class Backlog(NamedTuple):
    unlisted: int
    """How many slots came before those listed."""
    slots: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def slots_after(self, cursor: float) -> Iterator[float]:
        return cron.slots_after(self.expression, self.zone, cursor)

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"


@dataclass(frozen=True, slots=True)
class Every:
    """Its cursor is always its last slot, or the time that it was first loaded."""

    seconds: float

    def slots_after(self, cursor: float, skipping: int = 0) -> Iterator[float]:
        return (cursor + number * self.seconds for number in count(skipping + 1))

    def __str__(self) -> str:
        return f"every {self.seconds}"


@dataclass(frozen=True, slots=True)
class Once:
    at: float

    def slots_after(self, cursor: float) -> Iterator[float]:
        return iter([self.at] if self.at > cursor else [])

    def __str__(self) -> str:
        return f"at {self.at}"


Schedule = Cron | Every | Once


def schedule_of(trigger: TimeTrigger, home_zone: ZoneInfo) -> Schedule:
    zone = trigger.zone(home_zone)
    if isinstance(trigger, CronTrigger):
        return Cron(trigger.cron, zone)
    if isinstance(trigger, EveryTrigger):
        return Every(trigger.every)
    assert isinstance(trigger, AtTrigger)
    return Once(trigger.at.replace(tzinfo=trigger.at.tzinfo or zone).timestamp())


def due_at(agent: AgentTriggers, trigger: TimeTrigger, slot: float) -> float:
    """The slot with its jitter, which is the same on every node and after every restart."""
    if not trigger.jitter:
        return slot
    digest = hashlib.sha256(f"{agent.agent} {trigger.identity} {slot:.0f}".encode()).digest()
    return slot + trigger.jitter * int.from_bytes(digest[:4]) / 2**32


# Agents with one schedule mostly have one cursor too, and so share these answers.
@lru_cache(maxsize=1024)
def next_slot(schedule: Schedule, cursor: float) -> float:
    return next(schedule.slots_after(cursor), math.inf)


@lru_cache(maxsize=256)
def backlog(schedule: Schedule, cursor: float, until: float) -> Backlog:
    if isinstance(schedule, Every):
        skipped = max(0, int((until - cursor) / schedule.seconds) - _LISTED - 1)
        slots = schedule.slots_after(cursor, skipped)
    else:
        skipped, slots = 0, schedule.slots_after(cursor)
    last = deque(enumerate(takewhile(lambda slot: slot <= until, slots), skipped), maxlen=_LISTED)
    return Backlog(last[0][0] if last else 0, tuple(slot for _, slot in last))
