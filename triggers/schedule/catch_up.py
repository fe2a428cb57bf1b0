"""Decides the fate of each tick that is due: it runs, it runs late, or it is missed."""

from dataclasses import dataclass
from itertools import islice, takewhile

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.queue.inbox import Arrival, event_data
from ...state.triggers.keys import TriggerKey
from ...state.triggers.schedule_cursors import Advance, CursorStart, ScheduleCursor, event_key
from ...state.types import Fate
from ..base import AgentTriggers
from ..routing import record_only, route
from .config import ScheduleTrigger
from .schedules import (
    MAX_CAUGHT_UP,
    MAX_MISSED_EVENTS,
    Cron,
    Every,
    Once,
    Schedule,
    backlog,
    first_shared_tick,
    next_tick,
    parse,
)

LATE_AFTER = 30
# An `at` that is this little past when it is first loaded still runs, because its author surely meant it to.
AT_GRACE = 3600


@dataclass(slots=True, eq=False)
class ActiveTrigger:
    """A schedule trigger that the daemon has loaded, with a copy of its stored cursor."""

    key: TriggerKey
    agent: AgentTriggers
    trigger: ScheduleTrigger
    schedule: Schedule
    loaded_at: float
    cursor: float = 0

    @property
    def next_due(self) -> float:
        """When the first tick that has no event is due. It may be in the past, and is infinite if there is none."""
        return self._due_at(next_tick(self.schedule, self.cursor))

    def plan_start(self, now: float, predecessors: list[ScheduleCursor]) -> CursorStart:
        """Return where the cursor starts, for a trigger that has none for its present schedule.

        It goes on from the cursors of the triggers that it replaces, as far as it has the same ticks.
        """
        if (since := self._inherited_cursor(now, predecessors)) is not None:
            return CursorStart(self.key, str(self.schedule), since)
        if not isinstance(self.schedule, Once) or self.schedule.at > now:
            return CursorStart(self.key, str(self.schedule), now)
        if self.schedule.at > now - AT_GRACE:
            return CursorStart(self.key, str(self.schedule), now - AT_GRACE)
        missed = self._missed_event(self.schedule.at, "its time had passed before the trigger was first loaded")
        return CursorStart(self.key, str(self.schedule), now, missed)

    def plan_advance(self, now: float) -> Advance:
        """Return the events of all due ticks, with the cursor's move past them. At least one tick must be due."""
        # These ticks are due whatever their jitter is.
        unlisted, certainly_due = backlog(self.schedule, self.cursor, now - (self.trigger.jitter or 0))
        ticks = list(certainly_due)
        if self.trigger.jitter or not ticks:
            later = self.schedule.ticks_after(ticks[-1] if ticks else self.cursor)
            ticks += takewhile(lambda tick: self._due_at(tick) <= now, later)
        missed = len(ticks) - self._count_to_run(ticks, now)
        arrivals = self._missed_events(ticks[:missed], unlisted)
        arrivals += [self._event(tick, now) for tick in ticks[missed:]]
        if self.trigger.catch_up == "all" and self._is_late(ticks[0], now):
            for arrival in arrivals:
                arrival.overlap = "queue"
        # After the clock went back, an interval has a new rhythm. When the clock is mended, it must not catch up on
        # the time that its old rhythm has covered.
        catches_up = len(ticks) > 1 or self._is_late(ticks[0], now)
        spacing = self.schedule.seconds if catches_up and isinstance(self.schedule, Every) else 0
        to, predecessors = ScheduleCursor(str(self.schedule), ticks[-1]), self.agent.predecessors.get(self.key.trigger)
        return Advance(self.key, self.cursor, to, arrivals, spacing, predecessors or ())

    def _inherited_cursor(self, now: float, predecessors: list[ScheduleCursor]) -> float | None:
        new = self.schedule
        if isinstance(new, Once) and any(old == (text, new.at) for old in predecessors for text in ("", str(new))):
            return new.at  # It has fired, perhaps under a trigger that was removed since.
        if isinstance(new, Every):
            return max((old.through for old in predecessors if old.schedule == str(new)), default=None)
        owed = [first_shared_tick(new, parse(old.schedule), old.through, now) for old in predecessors if old.schedule]
        return min((tick - 1 for tick in owed if tick is not None), default=None)

    def has_same_ticks(self, old: ScheduleCursor) -> bool:
        """Whether a cursor's schedule is this one, perhaps in another spelling."""
        if not isinstance(self.schedule, Cron) or not old.schedule:
            return old.schedule == str(self.schedule) or self.schedule == Once(old.through)
        own, other = (islice(one.ticks_after(old.through), 8) for one in (self.schedule, parse(old.schedule)))
        return list(own) == list(other)

    def _due_at(self, tick: float) -> float:
        return self.trigger.due_at(self.key.agent, tick)

    def _is_late(self, tick: float, now: float) -> bool:
        return self._due_at(tick) < max(self.loaded_at, now - LATE_AFTER)

    def _count_to_run(self, ticks: list[float], now: float) -> int:
        """Return how many of the latest ticks get a run. The earlier ones are missed."""
        if not self._is_late(ticks[0], now) or self.trigger.catch_up == "all":
            return min(len(ticks), MAX_CAUGHT_UP)
        return int(self.trigger.catch_up == "latest" or not self._is_late(ticks[-1], now))

    def _event(self, tick: float, now: float) -> Arrival:
        data = event_data(self.trigger.kind, self.trigger.identity, tick)
        arrival = route(self.agent, self.trigger, data, key=event_key(tick))
        arrival.answers = False  # A tick is never the answer to a question that the agent has asked.
        if arrival.fate == Fate.ACCEPTED and self._is_late(tick, now):
            arrival.reason = f"run late by {spell_duration(now - self._due_at(tick))}"
        return arrival

    def _missed_events(self, ticks: list[float], unlisted: int) -> list[Arrival]:
        cause = f"the daemon was down or held up (catch_up: {self.trigger.catch_up})"
        count = unlisted + len(ticks)
        if count <= MAX_MISSED_EVENTS:
            return [self._missed_event(tick, cause) for tick in ticks]
        zone = self.trigger.zone(self.agent.zone)
        first, last = iso(next_tick(self.schedule, self.cursor), zone), iso(ticks[-1], zone)
        arrival = self._missed_event(ticks[-1], f"{count:,} slots from {first} to {last}: {cause}")
        arrival.data["body"] = {"count": count, "first": first, "last": last}
        return [arrival]

    def _missed_event(self, tick: float, reason: str) -> Arrival:
        data = event_data(self.trigger.kind, self.trigger.identity, tick)
        return record_only(self.agent, self.trigger, data, Fate.MISSED, reason, event_key(tick))
