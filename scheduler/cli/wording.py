"""Figures, times and runs in the words that commands and the page print."""

import json
from datetime import datetime, tzinfo
from typing import Any

from .output import one_line

Report = dict[str, Any]

_GIST = 120
_NO_PRICE = "no price"


def money(usd: float) -> str:
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:,.2f}" if usd >= 0.1 or usd == round(usd, 2) else f"${usd:.4f}"


def cost_of(spend: Report) -> str:
    """Tokens that cost nothing here may still be on a provider's bill."""
    return _NO_PRICE if spend["tokens"] and not spend["usd"] else money(spend["usd"])


def projected(month: Report) -> str:
    return cost_of(month | {"usd": month["projected_usd"]})


def counted(number: int, noun: str, counted_to: int | None = None) -> str:
    return f"{number:,}{'+' if number == counted_to else ''} {noun}{'' if number == 1 else 's'}"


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
    limit = "" if usd == _NO_PRICE else f" of {money(today['daily_usd'])}"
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
