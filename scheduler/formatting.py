"""Words and figures that commands, the page and notifications share."""

import json
import re
from typing import Any

from ..state.common.formatting import money

Report = dict[str, Any]

# Controls but tab and newline, marks that reorder a line, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_LINE = 200
NO_PRICE = "no price"


def plain(text: str) -> str:
    """The text with all that a terminal would act on spelled out."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = _MAX_LINE) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def cost_of(spend: Report) -> str:
    """Tokens that cost nothing here may still be on a provider's bill."""
    return NO_PRICE if spend["tokens"] and not spend["usd"] else money(spend["usd"])


def projected(month: Report) -> str:
    return cost_of(month | {"usd": month["projected_usd"]})


def counted(number: int, noun: str, counted_to: int | None = None) -> str:
    return f"{number:,}{'+' if number == counted_to else ''} {noun}{'' if number == 1 else 's'}"


def repeats_output(run: Report) -> bool:
    """Whether the result is only the structured output, as JSON."""
    try:
        return run["output"] is not None and json.loads(run["result"] or "") == run["output"]
    except (ValueError, RecursionError):
        return False


def unpriced(models: list[str]) -> str:
    return (
        f"No price is known for {', '.join(models)}, so money figures and limits leave that out, and token limits "
        'hold it. Give input_usd and output_usd under [models."NAME"] in wakeful.toml.'
    )
