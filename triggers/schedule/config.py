"""The keys of the `cron`, `every` and `at` triggers in an agent file."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import dropwhile
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator

from ...state.common.clock import iso
from ...state.common.config_types import AnyCase, Duration, parse_duration, parse_moment
from ...state.common.formatting import spell_duration
from ...state.db.transaction import Tx
from ...state.triggers import schedule_cursors
from ...state.triggers.keys import TriggerKey
from ..base import AgentTriggers, Overlap, Trigger
from . import cron
from .schedules import Cron, Every, Once, Schedule


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(name: str) -> str:
    if known := _zone_names().get(name.strip().lower().replace(" ", "_")):
        return known
    raise ValueError(f"{name!r} is not a time zone; write its name, such as Europe/Berlin or UTC")


def _moment(value: object) -> datetime:
    try:
        return parse_moment(value, first_year=1971)
    except ValueError as error:
        raise ValueError(f"{error}; to repeat, use `cron`") from None


def _interval(seconds: float) -> float:
    if not 1 <= seconds <= 100 * 365 * 86400:
        raise ValueError(f"{spell_duration(seconds)} is out of range: 1s at least, and a hundred years at most")
    return seconds


ZoneName = Annotated[str, AfterValidator(_zone)]


class ScheduleTrigger(Trigger):
    """The keys and the behaviour that the three kinds of schedule share."""

    is_schedule = True

    overlap: Overlap = "skip"
    catch_up: AnyCase[Literal["latest", "all", "none"]] = "latest"
    jitter: Annotated[Duration | None, BeforeValidator(lambda value: None if value in (0, "0", "0s") else value)] = None
    timezone: ZoneName | None = None

    def schedule(self, home_zone: ZoneInfo) -> Schedule:
        raise NotImplementedError

    def zone(self, home_zone: ZoneInfo) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else home_zone

    def due_at(self, agent: str, tick: float) -> float:
        """Return the tick plus its jitter, which is the same on every node and after every restart."""
        if not self.jitter:
            return tick
        digest = hashlib.sha256(f"{agent} {self.identity} {tick:.0f}".encode()).digest()
        return tick + self.jitter * int.from_bytes(digest[:4]) / 2**32

    def due_times(self, agent: AgentTriggers, after: float, cursor: float | None) -> Iterator[float]:
        """Return the times after `after` at which ticks are due. Only an interval depends on the cursor."""
        schedule = self.schedule(agent.zone)
        start = after - (self.jitter or 0)
        if isinstance(schedule, Every):
            # An interval with no cursor will count from when it is loaded.
            start = after if cursor is None else start - (start - cursor) % schedule.seconds
        times = (self.due_at(agent.agent, tick) for tick in schedule.ticks_after(start))
        return dropwhile(lambda due: due <= after, times)

    def fire_times(self, tx: Tx, agent: AgentTriggers, after: float) -> Iterable[float]:
        return self.due_times(agent, after, cursor=None)

    def _with_jitter(self, description: str) -> str:
        return f"{description}, up to {spell_duration(self.jitter)} later" if self.jitter else description


class CronTrigger(ScheduleTrigger):
    kind = "cron"
    cron: Annotated[str, AfterValidator(cron.parse)]

    @property
    def canonical_value(self) -> str:
        return f"{self.cron} {self.timezone or ''}".rstrip()

    def schedule(self, home_zone: ZoneInfo) -> Cron:
        return Cron(self.cron, self.zone(home_zone))

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return self._with_jitter(f"{cron.explain(self.cron)} ({self.zone(home_zone)})")


class EveryTrigger(ScheduleTrigger):
    kind = "every"
    every: Annotated[Duration, AfterValidator(_interval)]

    @property
    def canonical_value(self) -> str:
        text = spell_duration(self.every)
        return text if parse_duration(text) == self.every else f"{self.every:.15g}s"

    def schedule(self, home_zone: ZoneInfo) -> Every:
        return Every(self.every)

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return self._with_jitter(f"Every {self.canonical_value}")

    def fire_times(self, tx: Tx, agent: AgentTriggers, after: float) -> Iterable[float]:
        stored = schedule_cursors.find(tx, TriggerKey(agent.agent, self.identity))
        cursor = stored.through if stored and stored.schedule == str(self.schedule(agent.zone)) else None
        return self.due_times(agent, after, cursor)


class AtTrigger(ScheduleTrigger):
    kind = "at"
    at: Annotated[datetime, BeforeValidator(_moment)]

    @property
    def canonical_value(self) -> str:
        return f"{self.at.isoformat()} {self.timezone or ''}".rstrip()

    def schedule(self, home_zone: ZoneInfo) -> Once:
        return Once(self.at.replace(tzinfo=self.at.tzinfo or self.zone(home_zone)).timestamp())

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return self._with_jitter(f"Once, at {iso(self.schedule(home_zone).at, self.zone(home_zone))}")
