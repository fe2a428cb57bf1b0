"""Figures, times and runs in the words that commands print."""

import json
from datetime import datetime, tzinfo
from typing import Any

from ...state.common.formatting import money
from ..formatting import NO_PRICE, Report, cost_of, counted, one_line

_GIST = 120


def local(time: str | None, zone: tzinfo) -> str:
    return f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M:%S}" if time else ""


def status_of(run: Report) -> str:
    return run["status"] + (f" ({run['reason']})" if run["reason"] not in (None, "ok", run["status"]) else "")


def spent_by(run: Report) -> str:
    cached = f" ({run['cached_share']:.0%} of the input cached)" if run["cached_share"] else ""
    return f"{counted(run['steps'], 'step')}, {counted(run['tokens'], 'token')}{cached}, {cost_of(run)}"


def against_limits(today: Report) -> str:
    usd, tokens = cost_of(today), f"{today['tokens']:,}"
    if today["daily_usd"] is None:
        return f"{usd}, {tokens} tokens"
    limit = "" if usd == NO_PRICE else f" of {money(today['daily_usd'])}"
    return f"{usd}{limit}, {tokens} of {today['daily_tokens']:,} tokens"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_of(call: Report) -> str:
    return f"{call['tool']} {as_json(call['arguments'])}"


def gist_of(call: Report) -> str:
    """One line, in which a long argument crowds out no other."""
    given = call["arguments"]
    if not isinstance(given, dict):
        return one_line(call_of(call))
    parts = (f"{name}: {one_line(v if isinstance(v, str) else as_json(v), _GIST)}" for name, v in given.items())
    return one_line(f"{call['tool']} {' · '.join(parts)}", 4 * _GIST)
