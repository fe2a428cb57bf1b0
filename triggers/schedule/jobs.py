"""Schedules as APScheduler jobs: there is one job for each distinct schedule, shared by all triggers that have it.

Sharing keeps a tick cheap when thousands of agents run at nine o'clock. APScheduler's own cron trigger is not used,
because it reads weekdays and changes of the clocks differently from crontab.
"""

import math
import time
from datetime import UTC, datetime

from apscheduler.triggers.base import BaseTrigger

from ...state.common.clock import Clock
from .catch_up import ActiveTrigger
from .schedules import Every

# A job that runs early finds nothing due and is simply scheduled again. So its time may be capped to fit a `datetime`.
_MAX_WAIT = 365 * 86400
_RESOLUTION = 0.001


def job_id(active: ActiveTrigger) -> str:
    """Return an id that two triggers share if they are always due at the same times."""
    if active.trigger.jitter:
        return f"{active.schedule}, with the jitter of {active.key.agent} {active.key.trigger}"
    if isinstance(active.schedule, Every):
        return f"{active.schedule}, offset by {active.cursor % active.schedule.seconds:.3f}"
    return str(active.schedule)


def clock_offset(clock: Clock) -> float:
    """Return how far Wakeful's clock is ahead of the system's. APScheduler reads only the system's."""
    return clock.now() - time.time()


class JobTrigger(BaseTrigger):
    """Tells APScheduler when a schedule is next due."""

    __slots__ = ("_clock", "_due", "members")

    def __init__(self, clock: Clock, members: list[ActiveTrigger]) -> None:
        self.members = members
        """The triggers that have this schedule."""
        self._clock = clock
        self._due = math.inf
        """The time that APScheduler was last given, on Wakeful's clock."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the first tick that has no event, if the job has not run yet. After a run, return the next tick."""
        if previous_fire_time is None:
            self._due, earliest = self._due_by_cursors(), now.timestamp()
        else:
            # One run of the job deals with all ticks that have passed, so the next time is always in the future.
            earliest = now.timestamp() + _RESOLUTION
            if self._due <= (after := self._clock.now()):
                member = self.members[0]
                self._due = next(member.trigger.due_times(member.agent, after, member.cursor), math.inf)
        if self._due == math.inf:
            return None
        system_time = self._due - clock_offset(self._clock)
        return datetime.fromtimestamp(min(max(system_time, earliest), earliest + _MAX_WAIT), UTC)

    def agrees_with_cursors(self) -> bool:
        """Whether the job's next run is still right. A reload, another node or a step of the clock can change that."""
        return math.isclose(self._due, self._due_by_cursors(), rel_tol=0, abs_tol=_RESOLUTION)

    def _due_by_cursors(self) -> float:
        return min(member.next_due for member in self.members)
