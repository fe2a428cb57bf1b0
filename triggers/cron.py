"""Cron expressions as Debian's crontab reads them."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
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
    for moment in CronSim(expression, datetime.fromtimestamp(after, zone)):
        # Started in a repeated hour, or with several slots in a skipped one, cronsim gives times that are not later.
        if (slot := moment.timestamp()) > after:
            yield (after := slot)


def explain(expression: str) -> str:
    return CronSim(expression, _SOME_DAY).explain()
