"""The fate of each due slot: it runs, runs late, or is missed."""

from dataclasses import dataclass
from itertools import takewhile

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.queue.inbox import Arrival, event_data
from ...state.triggers.cursors import Advance, Cursor, CursorStart, TriggerName
from ..base import AgentTriggers
from ..routing import arrive, record_only
from .config import TimeTrigger
from .schedules import MAX_CAUGHT_UP, MAX_MISSED_SINGLY, Once, Schedule, backlog, due_at, next_slot

ON_TIME = 30
# An `at` that is only just past when it is first loaded was written to run; an older one was not.
JUST_PAST = 3600


@dataclass(slots=True, eq=False)
class Timed:
    """An armed time trigger."""

    agent: AgentTriggers
    trigger: TimeTrigger
    schedule: Schedule
    armed_at: float
    cursor: float = 0

    @property
    def name(self) -> TriggerName:
        return self.agent.agent, self.trigger.identity

    @property
    def due(self) -> float:
        return self._due(next_slot(self.schedule, self.cursor))

    def start(self, now: float) -> CursorStart:
        if not isinstance(self.schedule, Once) or self.schedule.at > now:
            return CursorStart(self.name, str(self.schedule), now)
        if self.schedule.at > now - JUST_PAST:
            return CursorStart(self.name, str(self.schedule), now - JUST_PAST)
        verdict = self._missed(self.schedule.at, "its time had passed before the trigger was first loaded")
        return CursorStart(self.name, str(self.schedule), now, verdict)

    def advance(self, now: float) -> Advance:
        """The events for all that is due, which is one slot at least."""
        unlisted, sure = backlog(self.schedule, self.cursor, now - (self.trigger.jitter or 0))
        slots = list(sure)
        if self.trigger.jitter or not slots:
            later = self.schedule.slots_after(slots[-1] if slots else self.cursor)
            slots += takewhile(lambda slot: self._due(slot) <= now, later)
        missed = len(slots) - self._how_many_run(slots, now)
        arrivals = self._all_missed(slots[:missed], unlisted)
        arrivals += [self._run(slot, now) for slot in slots[missed:]]
        if self.trigger.catch_up == "all" and self._is_late(slots[0], now):
            for arrival in arrivals:
                arrival.overlap = "queue"
        return Advance(self.name, self.cursor, Cursor(str(self.schedule), slots[-1]), arrivals)

    def _due(self, slot: float) -> float:
        return due_at(self.agent, self.trigger, slot)

    def _is_late(self, slot: float, now: float) -> bool:
        return self._due(slot) < max(self.armed_at, now - ON_TIME)

    def _how_many_run(self, slots: list[float], now: float) -> int:
        if not self._is_late(slots[0], now) or self.trigger.catch_up == "all":
            return min(len(slots), MAX_CAUGHT_UP)
        return int(self.trigger.catch_up == "latest" or not self._is_late(slots[-1], now))

    def _run(self, slot: float, now: float) -> Arrival:
        data = event_data(self.trigger.kind, self.trigger.identity, slot)
        arrival = arrive(self.agent, self.trigger, data, key=_key(slot))
        arrival.answers = False  # The passing of time answers no question.
        if arrival.fate == "accepted" and self._is_late(slot, now):
            arrival.reason = f"run late by {spell_duration(now - self._due(slot))}"
        return arrival

    def _all_missed(self, slots: list[float], unlisted: int) -> list[Arrival]:
        cause = f"the daemon was down or held up (catch_up: {self.trigger.catch_up})"
        count = unlisted + len(slots)
        if count <= MAX_MISSED_SINGLY:
            return [self._missed(slot, cause) for slot in slots]
        zone = self.trigger.zone(self.agent.zone)
        first, last = iso(next_slot(self.schedule, self.cursor), zone), iso(slots[-1], zone)
        arrival = self._missed(slots[-1], f"{count:,} slots from {first} to {last}: {cause}")
        arrival.data["body"] = {"count": count, "first": first, "last": last}
        return [arrival]

    def _missed(self, slot: float, reason: str) -> Arrival:
        data = event_data(self.trigger.kind, self.trigger.identity, slot)
        return record_only(self.agent, self.trigger, data, "missed", reason, _key(slot))


def _key(slot: float) -> str:
    return f"{slot:.3f}"
