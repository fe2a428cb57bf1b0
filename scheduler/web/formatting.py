"""The templates' filters, which format numbers, times and values for the page."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote

from jinja2 import pass_context
from jinja2.runtime import Context

from ...agents.config import Budget
from ...state.common.formatting import money, spell_duration, spell_size
from ...state.common.text import shorten
from ..formatting import (
    format_cost,
    format_projection,
    format_spend,
    one_line,
    pluralise,
    presumed_note,
    request_remark,
    result_repeats_output,
    unpriced_warning,
)
from ..invisible import exact_key, exact_text, reveal

MAX_TEXT = 100_000


def compact(number: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= max(size, 10_000):
            return f"{number / size:.1f}".removesuffix(".0") + unit
    return f"{number:,.0f}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else spell_duration(round(seconds, 1))


def budget(given: dict[str, Any]) -> str:
    """Format a run's limits. The journal leaves out those that have their default value."""
    limits = Budget.model_validate(given)
    spend = f"{compact(limits.tokens)} tokens, {money(limits.usd)}"
    return f"{pluralise(limits.steps, 'step')}, {spend}, {duration(limits.time)}"


@pass_context
def relative(context: Context, time: str) -> str:
    ahead = datetime.fromisoformat(time).timestamp() - context["now"]
    if -60 < ahead <= 0:
        return "just now"
    units = ((86400 * 2, 86400, "days"), (5400, 3600, "h"), (60, 60, "min"), (0, 1, "s"))
    span = next(f"{round(abs(ahead) / size)} {unit}" for least, size, unit in units if abs(ahead) >= least)
    return f"in {span}" if ahead > 0 else f"{span} ago"


@pass_context
def local(context: Context, time: str, form: str = "%a %-d %b %Y, %H:%M:%S %Z") -> str:
    return datetime.fromisoformat(time).astimezone(context["zone"]).strftime(form)


def day(date: str) -> str:
    return datetime.fromisoformat(date).strftime("%-d %b")


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as indented JSON."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def summarise(arguments: Any) -> str:
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    return one_line(" · ".join(one_line(as_text(value), 120) for value in values), 160)


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


_FUNCTIONS = (
    *(money, compact, duration, relative, local, day, as_text, summarise, upper_first, request_remark, budget),
    *(format_cost, pluralise, one_line, format_projection, result_repeats_output, unpriced_warning),
    *(exact_key, exact_text, reveal),
    *(format_spend, presumed_note, spell_size),
)
FILTERS = {
    **{function.__name__: function for function in _FUNCTIONS},
    "shorten": lambda text, limit=MAX_TEXT: shorten(text, limit),
    "path_segment": lambda name: quote(name, safe=""),
}
