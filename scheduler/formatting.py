"""Formatting that the commands, the page and notifications share."""

import json
import re
from typing import TYPE_CHECKING

from ..state.common.formatting import money

if TYPE_CHECKING:
    from .reports.types import Projection, RunReport, Spend

# Control characters other than tab and newline, marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_LINE = 200
NO_PRICE = "no price"


def escape_controls(text: str) -> str:
    """Replace each character that a terminal would act on with its escape sequence."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = _MAX_LINE) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def format_cost(spend: "Spend") -> str:
    """Format the cost. Tokens with no cost give "no price", because the provider may still bill them."""
    return NO_PRICE if spend["tokens"] and not spend["usd"] else money(spend["usd"])


def format_projection(month: "Projection") -> str:
    return format_cost({"tokens": month["tokens"], "usd": month["projected_usd"]})


def pluralise(number: int, noun: str, limit: int | None = None) -> str:
    """Return "1 run" or "2 runs". A count that has reached the `limit` of its query gets a plus sign."""
    return f"{number:,}{'+' if number == limit else ''} {noun}{'' if number == 1 else 's'}"


def result_repeats_output(run: "RunReport") -> bool:
    """Whether the result is only the structured output, as JSON."""
    try:
        return run["output"] is not None and json.loads(run["result"] or "") == run["output"]
    except (ValueError, RecursionError):
        return False


def unpriced_warning(models: list[str]) -> str:
    return (
        f"No price is known for {', '.join(models)}, so money figures and limits leave that out, and token limits "
        'hold it. Give input_usd and output_usd under [models."NAME"] in wakeful.toml.'
    )
