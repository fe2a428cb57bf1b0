"""Formatting figures, times and runs for the terminal."""

import json
import textwrap
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any

from ...state.common.formatting import money
from ..formatting import NO_PRICE, format_cost, format_spend, one_line, pluralise, presumed_note, request_remark
from ..invisible import exact_call, exact_json, exact_key, exact_text, reveal

if TYPE_CHECKING:
    from ..reports.types import CallReport, RequestReport, RunReport, TodaySpend

_MAX_ARGUMENT = 120


def local_time(time: str | None, zone: tzinfo) -> str:
    return f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M:%S}" if time else ""


def format_status(run: "RunReport") -> str:
    return run["status"] + (f" ({run['reason']})" if run["reason"] not in (None, run["status"]) else "")


def format_usage(run: "RunReport") -> str:
    cached = f" ({run['cached_share']:.0%} of the input cached)" if run["cached_share"] else ""
    return f"{pluralise(run['steps'], 'step')}, {pluralise(run['tokens'], 'token')}{cached}, {format_spend(run)}"


def format_daily_spend(today: "TodaySpend") -> str:
    usd, tokens = format_cost(today), f"{today['tokens']:,}"
    if today["daily_usd"] is None:
        return f"{usd}{presumed_note(today)}, {tokens} tokens"
    limit = "" if usd == NO_PRICE else f" of {money(today['daily_usd'])}"
    token_limit = "" if today["daily_tokens"] is None else f" of {today['daily_tokens']:,}"
    return f"{usd}{limit}{presumed_note(today)}, {tokens}{token_limit} tokens"


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_call(call: "CallReport") -> str:
    return f"{call['tool']} {exact_json(call['arguments'])}"


def format_request(request: "RequestReport") -> str:
    """Format a request as an indented block, unshortened, because the owner must see all that would be approved."""
    from ...state.queue.entries import describe_call

    lines, tool = [reveal(request["text"])], request["tool"]
    if tool and tool != "plan" and "\\n" in exact_json(request["arguments"]):  # One line cannot show a text of several.
        lines = [*filter(None, [reveal(request_remark(request))]), exact_call(tool, request["arguments"])]
    elif tool not in (None, "plan") and describe_call(tool, request["arguments"]) not in request["text"]:
        lines.append(f"with {exact_json(request['arguments'])}")
    return textwrap.indent("\n".join(lines), "    ")


def summarise_call(call: "CallReport") -> str:
    """Format the call as one line. Each argument is shortened on its own, so that a long one hides no other."""
    arguments = call["arguments"]
    if not isinstance(arguments, dict):
        return one_line(format_call(call))
    parts = (f"{exact_key(name)}: {one_line(exact_text(value), _MAX_ARGUMENT)}" for name, value in arguments.items())
    return one_line(f"{call['tool']} {' · '.join(parts)}", 4 * _MAX_ARGUMENT)
