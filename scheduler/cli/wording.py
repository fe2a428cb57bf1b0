"""Figures, times and runs in the words that commands print."""

import json
from datetime import datetime, tzinfo
from typing import Any

Report = dict[str, Any]


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or usd == round(usd, 2) else f"${usd:.4f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def local(time: str | None, zone: tzinfo) -> str:
    return f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M:%S}" if time else ""


def status_of(run: Report) -> str:
    return run["status"] + (f" ({run['reason']})" if run["reason"] not in (None, "ok", run["status"]) else "")


def spent_by(run: Report) -> str:
    cached = f" ({run['cached_share']:.0%} of the input cached)" if run["cached_share"] else ""
    return f"{counted(run['steps'], 'step')}, {counted(run['tokens'], 'token')}{cached}, {money(run['usd'])}"


def against_limits(today: Report) -> str:
    usd, tokens = money(today["usd"]), f"{today['tokens']:,}"
    if today["daily_usd"] is None:
        return f"{usd}, {tokens} tokens"
    return f"{usd} of {money(today['daily_usd'])}, {tokens} of {today['daily_tokens']:,} tokens"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_of(call: Report) -> str:
    return f"{call['tool']} {as_json(call['arguments'])}"
