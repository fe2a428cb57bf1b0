"""Cron expressions as Debian's crontab reads them."""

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
_MAX_CHANGE = 3 * 3600


@lru_cache(maxsize=4096)
def parse(text: str) -> str:
    """The five fields in one spelling, or a ValueError that names the cause."""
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


def slots_after(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    """A fixed time fires once on a day when the clocks change. With a wildcard, each matching moment fires."""
    if any(field.startswith("*") for field in expression.split()[:2]):
        return _matching_moments(expression, zone, after)
    return _fixed_times(expression, zone, after)


def _fixed_times(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    for moment in CronSim(expression, datetime.fromtimestamp(after, zone)):
        # Started in a repeated hour, or with several slots in a skipped one, cronsim gives times that are not later.
        if (slot := moment.timestamp()) > after:
            yield (after := slot)


def _matching_moments(expression: str, zone: tzinfo, after: float) -> Iterator[float]:
    """One UTC offset at a time, since cronsim steps over slots where the clocks change by half an hour."""
    while True:
        offset = _offset(zone, after + 1)
        for moment in CronSim(expression, datetime.fromtimestamp(after, timezone(offset))):
            slot = moment.timestamp()
            if change := _change_between(zone, offset, after, slot):
                after = change - 1
                break
            yield (after := slot)
        else:
            return


def _change_between(zone: tzinfo, offset: timedelta, start: float, end: float) -> int | None:
    def differs(moment: float) -> bool:
        return _offset(zone, moment) != offset

    # Far apart, the two can share an offset and still each lie beside a repeated hour.
    for probe in (start + _MAX_CHANGE, end - _MAX_CHANGE, end):
        if start + 1 < probe <= end and differs(probe):
            seconds = range(int(start) + 1, int(probe) + 1)
            return seconds[bisect(seconds, False, key=differs)]
    return None


def _offset(zone: tzinfo, moment: float) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def explain(expression: str) -> str:
    return CronSim(expression, _SOME_DAY).explain()
