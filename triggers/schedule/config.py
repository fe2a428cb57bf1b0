"""The keys of `cron`, `every` and `at`."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator

from ...state.common.config_types import AnyCase, Duration, parse_duration, parse_moment
from ...state.common.formatting import spell_duration
from ..base import Overlap, Trigger
from . import cron


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(name: str) -> str:
    if known := _zone_names().get(name.strip().lower().replace(" ", "_")):
        return known
    raise ValueError(f"{name!r} is not a time zone; write its name, such as Europe/Berlin or UTC")


def _moment(value: Any) -> datetime:
    try:
        return parse_moment(value, first_year=1971)
    except ValueError as error:
        raise ValueError(f"{error}; to repeat, use `cron`") from None


def _interval(seconds: float) -> float:
    if not 1 <= seconds <= 100 * 365 * 86400:
        raise ValueError(f"{spell_duration(seconds)} is out of range: 1s at least, and a hundred years at most")
    return seconds


ZoneName = Annotated[str, AfterValidator(_zone)]


class TimeTrigger(Trigger):
    overlap: Overlap = "skip"
    catch_up: AnyCase[Literal["latest", "all", "none"]] = "latest"
    jitter: Annotated[Duration | None, BeforeValidator(lambda value: None if value in (0, "0", "0s") else value)] = None
    timezone: ZoneName | None = None

    def zone(self, default: ZoneInfo) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else default


class CronTrigger(TimeTrigger):
    kind = "cron"
    cron: Annotated[str, AfterValidator(cron.parse)]

    @property
    def source(self) -> str:
        return f"{self.cron} {self.timezone or ''}".rstrip()


class EveryTrigger(TimeTrigger):
    kind = "every"
    every: Annotated[Duration, AfterValidator(_interval)]

    @property
    def source(self) -> str:
        spelt = spell_duration(self.every)
        return spelt if parse_duration(spelt) == self.every else f"{self.every:.15g}s"


class AtTrigger(TimeTrigger):
    kind = "at"
    at: Annotated[datetime, BeforeValidator(_moment)]

    @property
    def source(self) -> str:
        return f"{self.at.isoformat()} {self.timezone or ''}".rstrip()
