"""Reserving a model call's worst case before it is made, and settling it afterwards."""

import asyncio
import math
import random
from datetime import datetime, time, timedelta
from functools import partial

from ...state.common.formatting import money
from ...state.queue import ledger
from ...state.queue.ledger import HOME, NANOS_PER_USD, Amount, BudgetRefusal, Payers, Quote
from ..models.info import ModelInfo
from ..models.messages import Usage
from ..prompt import token_limits
from .stretch import EndRun, Stretch, Suspend, Wait

# Room that is only reserved is often free again within moments, sooner than a run could be parked and claimed.
_QUICK_RETRIES = (0.01, 0.04, 0.1)


def amount(tokens: int, usd: float) -> Amount:
    most = 2**62  # The columns hold 63 bits.
    return Amount(min(tokens, most), min(round(usd * NANOS_PER_USD), most))


def allow(stretch: Stretch) -> None:
    """Give a new or resumed run its budget and its models, as the agent's file has them now."""
    config = stretch.agent.config
    budget = config.budget.model_dump(mode="json", exclude_defaults=True)
    stretch.record(
        "allowed", steps=stretch.steps, seconds=round(stretch.seconds, 3), budget=budget, models=config.model
    )
    stretch.budget = config.budget
    stretch.stage(ledger.allow, stretch.run, amount(config.budget.tokens, config.budget.usd))


def quote(info: ModelInfo, input_tokens: int, output_tokens: int, hosted: list[str], overshoot: int) -> Quote:
    """`overshoot` is the length of a recent reply that ignored its limit."""
    extra_tokens, fees = info.hosted_bound(hosted)
    input_tokens += extra_tokens
    per_input, per_output = info.worst_rates(input_tokens)
    fixed = Amount(input_tokens + overshoot, math.ceil(input_tokens * per_input + overshoot * per_output) + fees)
    return Quote(fixed, math.ceil(per_output), min(token_limits.USEFUL_OUTPUT, output_tokens), output_tokens)


async def reserve(stretch: Stretch, quote: Quote) -> int:
    """Commit the reservation and return the call's output limit; or stop the run, or have it wait."""
    payers = _payers(stretch)
    pauses = iter(_QUICK_RETRIES)
    hold = partial(ledger.reserve, payers=payers, quote=quote)
    while isinstance(granted := await stretch.commit_before_effect(hold), BudgetRefusal):
        if granted.level != "held" or not (pause := next(pauses, None)):
            raise _refusal(stretch, granted, quote)
        await asyncio.sleep(pause)
    return granted


def settle(stretch: Stretch, reserved: Amount, usage: Usage | None) -> dict[str, int]:
    """Stage the bill, and return it for the journal. With no usage it is unknown, so all that was reserved is spent."""
    spent = Amount(usage.input + usage.output, usage.nanos) if usage else reserved
    measured = {"input_tokens": usage.input, "cached_tokens": usage.cache_read} if usage else {}
    stretch.stage(ledger.settle, stretch.run, spent, **measured)
    return spent._asdict()


def daily_limits(stretch: Stretch) -> dict[str, Amount]:
    """Of its agent, then of its ancestors'. For one that this node lacks, they are as the parent handed them down."""
    limits = {}
    for name, handed_down in {stretch.run.agent: None, **stretch.options.get("daily", {})}.items():
        if handed_down and name not in stretch.runtime.agents:
            limits[name] = Amount(*handed_down)
        else:
            budget = stretch.runtime.agents.get(name, stretch.agent).config.budget
            limits[name] = amount(budget.daily_tokens, budget.daily_usd)
    return limits


def _payers(stretch: Stretch) -> Payers:
    runtime, run = stretch.runtime, stretch.run
    numbers = [run.number, *(number for number, _ in stretch.options.get("lineage", ()))]
    daily = {HOME: amount(runtime.budget.daily_tokens, runtime.budget.daily_usd), **daily_limits(stretch)}
    today = ledger.day_of(stretch.now(), runtime.zone).isoformat()
    # SQLite has one node at a time, so its successive daemons keep one account.
    return Payers(numbers, today, runtime.node if runtime.store.database.postgres else "", daily)


def _refusal(stretch: Stretch, denial: BudgetRefusal, quote: Quote) -> EndRun | Suspend:
    least = quote.cost(quote.least)
    need = f"{least.tokens:,} tokens" if denial.limit == "tokens" else money(least.nanos / NANOS_PER_USD)
    daily = f"daily_{denial.limit} of {denial.scope or 'the home'}"
    if denial.level == "run":
        return EndRun(
            "stopped", denial.limit, f"its next call could take {need}, more than is left of its {denial.limit}"
        )
    if denial.level == "never":
        return EndRun("stopped", denial.limit, f"its next call could take {need}, more than all of {daily}")
    if denial.level == "held":
        wait = Wait("budget", "waits for calls in flight to be billed", stretch.now() + random.uniform(0.5, 1.5))
    else:
        zone = stretch.runtime.zone
        tomorrow = ledger.day_of(stretch.now(), zone) + timedelta(days=1)
        wait = Wait("budget", f"{daily} is used up for today", datetime.combine(tomorrow, time(), zone).timestamp())
    last = stretch.transcript.last
    wait.recorded = bool(last and last.kind == "wait" and last.body["text"] == wait.text)
    return Suspend(wait)
