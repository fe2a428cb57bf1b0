"""Reserving a model call's worst case before it is made, and settling it afterwards."""

import asyncio
import math
import random
from datetime import datetime, time, timedelta, tzinfo

from ...state.common.formatting import money
from ...state.queue import ledger
from ...state.queue.entries import AllowanceEntry, RunBudget, WaitEntry
from ...state.queue.ledger import HOME, NANOS_PER_USD, Amount, BudgetRefusal, Obstacle, Payers, Quote
from ...state.queue.options import RunOptions
from ...state.rows import RunRow
from ...state.types import EndReason, RunStatus, WaitReason
from ..config import AgentConfig
from ..definition import Agent
from ..models.info import ModelInfo
from ..models.messages import Usage
from ..prompt.token_limits import MIN_USEFUL_OUTPUT
from ..runtime import Runtime
from .recorder import Recorder
from .waits import EndRun, Suspend, Wait

# Other calls often release their reservations sooner than a run could be suspended and claimed again.
_QUICK_RETRIES = (0.01, 0.04, 0.1)
# The columns hold 63 bits.
_MAX_AMOUNT = 2**62


def amount(tokens: int, usd: float) -> Amount:
    return Amount(min(tokens, _MAX_AMOUNT), min(round(usd * NANOS_PER_USD), _MAX_AMOUNT))


def grant(recorder: Recorder, config: AgentConfig, seconds_used: float) -> None:
    """Give a new or resumed run its budget and its models, as the agent's file has them now."""
    given = config.budget
    budget = RunBudget(
        steps=given.steps,
        tokens=given.tokens,
        usd=given.usd,
        seconds=given.time,
        daily_usd=given.daily_usd,
        daily_tokens=given.daily_tokens,
    )
    recorder.record(
        AllowanceEntry(
            steps_used=recorder.steps, seconds_used=round(seconds_used, 3), budget=budget, models=config.model
        )
    )
    recorder.stage(ledger.allow, recorder.run, amount(budget.tokens, budget.usd))


def quote(info: ModelInfo, input_tokens: int, output_tokens: int, hosted: list[str], overshoot: int) -> Quote:
    """`overshoot` is the length of a recent reply that ignored its limit."""
    extra_tokens, fees = info.hosted_bound(hosted)
    input_tokens += extra_tokens
    per_input, per_output = info.worst_rates(input_tokens)
    fixed = Amount(input_tokens + overshoot, math.ceil(input_tokens * per_input + overshoot * per_output) + fees)
    return Quote(fixed, math.ceil(per_output), min(MIN_USEFUL_OUTPUT, output_tokens), output_tokens)


def daily_limits(runtime: Runtime, agent: Agent, options: RunOptions) -> dict[str, Amount]:
    """Return the daily limits of the run's agent and of its ancestors' agents.

    For an agent whose file this node lacks, they are those that the parent run handed down.
    """
    limits = {}
    for name, handed_down in {agent.name: None, **options.daily_limits}.items():
        if handed_down and name not in runtime.agents:
            limits[name] = handed_down
        else:
            budget = runtime.agents.get(name, agent).config.budget
            limits[name] = amount(budget.daily_tokens, budget.daily_usd)
    return limits


def payers(runtime: Runtime, run: RunRow, agent: Agent, options: RunOptions) -> Payers:
    numbers = [run.number, *(ancestor.number for ancestor in options.ancestors)]
    home = amount(runtime.budget.daily_tokens, runtime.budget.daily_usd)
    today = ledger.day_of(runtime.store.clock.now(), runtime.zone).isoformat()
    # A database that is not shared has one node at a time, so its successive daemons keep one account.
    node = runtime.node if runtime.store.database.shared else ""
    return Payers(numbers, today, node, {HOME: home, **daily_limits(runtime, agent, options)})


async def reserve(recorder: Recorder, payers: Payers, quote: Quote, zone: tzinfo) -> int:
    """Commit the reservation and return the call's output limit. If it is refused, the run stops or waits."""
    pauses = iter(_QUICK_RETRIES)
    while True:
        granted = await recorder.commit_before_effect(lambda tx: ledger.reserve(tx, payers, quote))
        if not isinstance(granted, BudgetRefusal):
            return granted
        if granted.obstacle in (Obstacle.RUN_SPENT, Obstacle.EXCEEDS_ANY_DAY):
            raise _stop(granted, quote)
        if granted.obstacle == Obstacle.DAY_SPENT or not (pause := next(pauses, None)):
            wait, last = _wait(granted, recorder.now(), zone), recorder.transcript.last_entry
            raise Suspend(Wait(wait, recorded=isinstance(last, WaitEntry) and last.limit == wait.limit))
        await asyncio.sleep(pause)


def settle(recorder: Recorder, reserved: Amount, usage: Usage | None) -> Amount:
    """Stage the bill and return it. With no usage the bill is unknown, so all that was reserved is spent."""
    spent = Amount(usage.input + usage.output, usage.nanos) if usage else reserved
    counted = usage or Usage()
    recorder.stage(ledger.settle, recorder.run, spent, input_tokens=counted.input, cached_tokens=counted.cache_read)
    return spent


def _daily_limit(refusal: BudgetRefusal) -> str:
    return f"daily_{refusal.unit} of {refusal.scope or 'the home'}"


def _stop(refusal: BudgetRefusal, quote: Quote) -> EndRun:
    least = quote.cost(quote.min_output)
    need = f"{least.tokens:,} tokens" if refusal.unit == "tokens" else money(least.nanos / NANOS_PER_USD)
    limit = (
        f"is left of its {refusal.unit}"
        if refusal.obstacle == Obstacle.RUN_SPENT
        else f"all of {_daily_limit(refusal)}"
    )
    return EndRun(RunStatus.STOPPED, EndReason(refusal.unit), f"its next call could take {need}, more than {limit}")


def _wait(refusal: BudgetRefusal, now: float, zone: tzinfo) -> WaitEntry:
    if refusal.obstacle == Obstacle.RESERVED:
        text, until = "waits for calls in flight to be billed", now + random.uniform(0.5, 1.5)
        return WaitEntry(reason=WaitReason.BUDGET, text=text, until=until, limit="reserved")
    midnight = datetime.combine(ledger.day_of(now, zone) + timedelta(days=1), time(), zone).timestamp()
    text = f"{_daily_limit(refusal)} is used up for today"
    return WaitEntry(reason=WaitReason.BUDGET, text=text, until=midnight, limit=f"{refusal.unit}:{refusal.scope}")
