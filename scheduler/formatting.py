"""Formatting that the commands, the page and notifications share."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..state.common.formatting import money, spell_size

if TYPE_CHECKING:
    from .reports.types import Cost, Projection, RunReport, Spend

_MAX_LINE = 200
NO_PRICE = "no price"
RESTORED_REQUEST = "The database was restored from a copy, so this may have been decided and done already."
PRESUMED_EXPLAINED = (
    "Presumed spend is the worst case of calls for which no bill came. It counts against the limits, "
    "but the provider may have charged less or nothing."
)


def one_line(text: str, limit: int = _MAX_LINE) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def format_cost(spend: "Cost") -> str:
    """Format the cost. Tokens with no cost give "no price", because the provider may still bill them."""
    return NO_PRICE if spend["tokens"] and not spend["usd"] else money(spend["usd"])


def presumed_note(spend: "Spend") -> str:
    """Return the words that follow a cost if a part of it is only presumed."""
    if not spend["presumed_tokens"]:
        return ""
    part = money(spend["presumed_usd"]) if spend["presumed_usd"] else pluralise(spend["presumed_tokens"], "token")
    return f" ({part} presumed)"


def format_spend(spend: "Spend") -> str:
    return format_cost(spend) + presumed_note(spend)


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


def request_remark(request: Mapping[str, Any]) -> str:
    """Return what the text of a request says beyond its tool and arguments."""
    from ..state.queue.entries import describe_call

    text, tool = request["text"], request["tool"]
    if tool == "plan":
        return ""
    call = tool and describe_call(tool, request["arguments"] or {})
    if not (call and text.startswith(call)):
        return text
    return text.removeprefix(call) and f"It asks for this call{text.removeprefix(call)}."


def describe_file(name: str, size: int) -> str:
    return f"{name} ({spell_size(size)})"


def save_command(run_id: str) -> str:
    return f"wakeful files {run_id} --save ."


def decision_commands(run_id: str, call: str | None, *, is_question: bool) -> list[str]:
    """Return the commands that settle one request, and no later one."""
    target = f"{run_id} --call {call}"
    return [f"wakeful answer {target} TEXT"] if is_question else [f"wakeful approve {target}", f"wakeful deny {target}"]
