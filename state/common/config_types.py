"""Values as people type them in configuration files: `10 min`, `200k`, `$0.50`, one item for a list."""

import re
from collections.abc import Iterable
from datetime import date, datetime, tzinfo
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value in a file."""

# Sums of values up to these limits still fit in the database's integers and in dates.
_MAX_SECONDS, _MAX_COUNT, _MAX_USD = 1e11, 1e15, 1e9

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
        31536000: "y yr year years",
    }.items()
    for spelling in spellings.split()
}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)[\s,]*")
_NUMBER = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d[\d_]*)?(\.\d+)?(e\+?\d+)?\s*([km]?)")


class Section(BaseModel):
    """A part of a configuration file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)


def _positive(number: float, value: Any, maximum: float) -> float:
    if not number > 0:
        raise ValueError(f"{value!r} must be above zero; a limit cannot be switched off")
    if number > maximum:
        raise ValueError(f"{value!r} is too large; the most is {maximum:,.0f}")
    return number


def _number(value: Any, example: str, maximum: float) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _positive(value, value, maximum)
    found = _NUMBER.fullmatch(str(value).strip().lower())
    if not found or not (found[1] or found[2]):
        raise ValueError(f"{value!r} is not a number like {example}")
    digits = re.sub(r"[,_ ]", "", found[1] or "0") + (found[2] or "") + (found[3] or "")
    return _positive(float(digits) * {"": 1, "k": 1e3, "m": 1e6}[found[4]], value, maximum)


def parse_duration(value: Any) -> float:
    """Return the seconds in a duration such as `90`, `15m`, `10 min` or `1h30m`."""
    text = str(value).strip().lower()
    spans = _SPAN.findall(text)
    if spans and not _SPAN.sub("", text) and all(unit in _SECONDS for _, unit in spans):
        return _positive(sum(float(amount) * _SECONDS[unit] for amount, unit in spans), value, _MAX_SECONDS)
    if re.fullmatch(r"-?\d*\.?\d+", text):
        return _positive(float(text), value, _MAX_SECONDS)
    raise ValueError(f"{value!r} is not a duration like 30s, 15m, 2h or 7d")


def parse_count(value: Any) -> int:
    number = _number(value, "20, 200k or 1.5M", _MAX_COUNT)
    if abs(number - round(number)) > 1e-6:
        raise ValueError(f"{value!r} is not a whole number")
    return round(number)


def parse_money(value: Any) -> float:
    amount = re.sub(r"(?i)^\s*(us\$|\$|usd)|(\$|usd)\s*$", "", value) if isinstance(value, str) else value
    if isinstance(amount, str) and re.fullmatch(r"\s*\d+,\d+\s*", amount):
        raise ValueError(f"{value!r} is ambiguous; write cents after a point and leave the comma out")
    return _number(amount, "2 or $0.50", _MAX_USD)


def parse_moment(value: Any, zone: tzinfo | None = None, first_year: int = 1970) -> datetime:
    """Parse an ISO date and time, which is in `zone` unless it has an offset."""
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value.strip().upper())
    except (ValueError, AttributeError):
        raise ValueError(f"{value!r} is not a date and time like 2027-03-01T09:00 or 2027-03-01T09:00+01:00") from None
    if not first_year <= moment.year < 9000:
        raise ValueError(f"the time must lie between the years {first_year} and 9000, not in {moment.year}")
    return moment.replace(tzinfo=moment.tzinfo or zone)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # It may be the secret itself, so it is not quoted.
        raise ValueError("give the name of a variable, such as MY_TOKEN, and put its value in the home's .env")
    return name


def listed(value: Any) -> Any:
    """Return a single value as a list of one, and None as an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a suggestion to append to a message about an unknown name, or "" if no known name is close."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), spellings, 1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


Duration = Annotated[float, BeforeValidator(parse_duration)]
Count = Annotated[int, BeforeValidator(parse_count)]
Money = Annotated[float, BeforeValidator(parse_money)]
Many = Annotated[list[T], BeforeValidator(listed)]
AnyCase = Annotated[T, BeforeValidator(lowered)]
Variable = Annotated[str, AfterValidator(_variable)]
