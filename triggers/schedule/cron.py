"""Parses cron expressions and finds their ticks, by the rules of Debian's crontab."""

from bisect import bisect
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from cronsim import CronSim, CronSimError

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# Any start will do to learn whether an expression fires, since cronsim looks fifty years ahead.
_SOME_DAY = datetime(2000, 1, 1, tzinfo=UTC)
# No change of the clocks is larger than this.
_MAX_OFFSET_CHANGE = 3 * 3600


@lru_cache(maxsize=4096)
def parse(text: str) -> str:
    """Return the five fields in a normalized spelling. Raises a `ValueError` that names what is wrong."""
    fields = text.lower().split()
    if len(fields) == 1 and fields[0].startswith("@"):
        if fields[0] not in MACROS:
            raise ValueError(f"{text!r} is not one of {', '.join(MACROS)}")
        return MACROS[fields[0]]
    if len(fields) != 5:
        hint = "; for seconds, use `every`" if len(fields) == 6 else ""
        raise ValueError(f"{text!r} needs five fields (minute hour day month weekday), not {len(fields)}{hint}")
    # In a range such as fri-sun, Sunday is the end of the week.
    fields[4] = ",".join(
        term if term.startswith("sun") else term.replace("-sun", "-7") for term in fields[4].split(",")
    )
    expression = " ".join(fields)
    try:
        next(CronSim(expression, _SOME_DAY))
    except CronSimError as error:
        impossible_day = "day-of-month" in str(error) and fields[2] in ("30", "31")
        cause = "can never fire" if impossible_day else f"has a {str(error).lower()} field"
        raise ValueError(f"{text!r} {cause}") from None
    except StopIteration:
        raise ValueError(f"{text!r} can never fire") from None
    return expression


def ticks_after(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    """Yield the ticks strictly after a time.

    On a day when the clocks change, a fixed time fires once. With a wildcard in the minute or the hour, every moment
    that matches fires.
    """
    if any(field.startswith("*") for field in expression.split()[:2]):
        return _matching_moments(expression, zone, after)
    return _fixed_times(expression, zone, after)


def _fixed_times(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    for moment in CronSim(expression, datetime.fromtimestamp(after, zone)):
        # cronsim can give a time that is not later: if it starts in a repeated hour, or a skipped hour has several.
        if (tick := moment.timestamp()) > after:
            yield (after := tick)


def _matching_moments(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    """Search with one fixed UTC offset at a time, because cronsim loses ticks where clocks change by half an hour."""
    while True:
        offset = _offset(zone, after + 1)
        for moment in CronSim(expression, datetime.fromtimestamp(after, timezone(offset))):
            tick = moment.timestamp()
            if change := _find_offset_change(zone, offset, after, tick):
                after = change - 1
                break
            yield (after := tick)
        else:
            return


def _find_offset_change(zone: tzinfo, offset: timedelta, start: float, end: float) -> int | None:
    """Return the first second at which the zone leaves this UTC offset, if that could affect the tick at `end`."""

    def differs(moment: float) -> bool:
        return _offset(zone, moment) != offset

    # If `start` and `end` are far apart, they can have the same offset and still each lie next to a repeated hour.
    for probe in (start + _MAX_OFFSET_CHANGE, end - _MAX_OFFSET_CHANGE, end):
        if start + 1 < probe <= end and differs(probe):
            seconds = range(int(start) + 1, int(probe) + 1)
            return seconds[bisect(seconds, False, key=differs)]
    return None


def _offset(zone: tzinfo, moment: float) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def explain(expression: str) -> str:
    return CronSim(expression, _SOME_DAY).explain()
