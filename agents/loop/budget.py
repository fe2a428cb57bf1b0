"""Reserving a model call's worst case before it is made, and settling it afterwards."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import tzinfo

from ...state.common.formatting import money
from ...state.queue import ledger
from ...state.queue.entries import AllowanceEntry, RunBudget, WaitEntry
from ...state.queue.ledger import NANOS_PER_USD, Bill, Payers
from ...state.queue.options import RunOptions
from ...state.queue.quotes import Amount, BudgetRefusal, Obstacle, Quote
from ...state.rows import RunRow
from ...state.types import EndReason, RunStatus, WaitReason
from ..accounts import Charge, UnaffordableError, amount
from ..config import AgentConfig
from ..definition import Agent
from ..models.info import ModelInfo
from ..models.messages import Usage
from ..prompt.token_limits import MIN_USEFUL_OUTPUT
from ..runtime import Runtime
from .recorder import Recorder
from .stretch import Stretch
from .waits import EndRun, Suspend, Wait

MAX_WAIT_IN_SLOT = 30.0
_FIRST_PAUSE, _MAX_PAUSE = 0.01, 0.25


def _minus(first: Amount, second: Amount) -> Amount:
    return Amount(first.tokens - second.tokens, first.nanos - second.nanos)


def _run_budget(config: AgentConfig) -> RunBudget:
    given = config.budget
    return RunBudget(
        steps=given.steps,
        tokens=given.tokens,
        usd=given.usd,
        seconds=given.time,
        daily_usd=given.daily_usd,
        daily_tokens=given.daily_tokens,
    )


def grant(recorder: Recorder, config: AgentConfig, seconds_used: float) -> None:
    """Give a new or resumed run its budget and its models, as the agent's file has them now."""
    budget, seconds = _run_budget(config), round(seconds_used, 3)
    recorder.record(AllowanceEntry(steps_used=recorder.steps, seconds_used=seconds, budget=budget, models=config.model))
    recorder.budget_left = amount(budget.tokens, budget.usd)
    recorder.stage(ledger.allow, recorder.run, recorder.budget_left)


def follow_file(recorder: Recorder, allowance: AllowanceEntry, config: AgentConfig) -> None:
    """Give a run that wakes the models that its file has now, and the budget too if it has made no step."""
    old, new = allowance.budget, allowance.budget if recorder.steps else _run_budget(config)
    if (new.to_json(), config.model) != (old.to_json(), allowance.models):
        recorder.record(allowance.model_copy(update={"budget": new, "models": config.model}))
        before, after = amount(old.tokens, old.usd), amount(new.tokens, new.usd)
        recorder.budget_left = _minus(recorder.budget_left, _minus(before, after))
        recorder.stage(ledger.change_allowance, recorder.run, before, after)


def is_nearly_spent(recorder: Recorder, info: ModelInfo, max_input: int) -> bool:
    """Whether the run's budget may be unable to reserve a call once three more like the last one are paid."""
    last = recorder.transcript.last_bill or Amount(0, 0)
    left = _minus(recorder.budget_left, Amount(3 * last.tokens, 3 * last.nanos))
    return quote(info, max_input, MIN_USEFUL_OUTPUT, [], 0).shortfall(left) is not None


def quote(info: ModelInfo, input_tokens: int, output_tokens: int, hosted: list[str], overshoot: int) -> Quote:
    """`overshoot` is the length of a recent reply that ignored its limit."""
    extra_tokens, fees = info.hosted_bound(hosted)
    input_tokens += extra_tokens
    per_input, per_output = info.worst_rates(input_tokens)
    fixed = Amount(input_tokens + overshoot, math.ceil(input_tokens * per_input + overshoot * per_output) + fees)
    return Quote(fixed, math.ceil(per_output), min(MIN_USEFUL_OUTPUT, output_tokens), output_tokens)


def payers(runtime: Runtime, run: RunRow, agent: Agent, options: RunOptions) -> Payers:
    numbers = [run.number, *(ancestor.number for ancestor in options.ancestors)]
    today = ledger.day_of(runtime.store.clock.now(), runtime.zone).isoformat()
    # A database that is not shared has one node at a time, so its successive daemons keep one account.
    node = runtime.node if runtime.store.database.shared else ""
    return Payers(numbers, today, node, runtime.accounts.of(agent, options.daily_limits).limits)


async def reserve(runtime: Runtime, recorder: Recorder, payers: Payers, quote: Quote) -> int:
    """Commit the reservation and return the call's output limit. If it is refused, the run stops or waits.

    While only other calls' reservations are in the way, the run keeps its slot, so that no further run is begun to
    compete for the same money. A run that has not begun lets those go first that have.
    """
    has_begun, waiting = bool(recorder.steps or recorder.run.parent), runtime.awaiting_money
    pause, deadline = _FIRST_PAUSE, time.monotonic() + MAX_WAIT_IN_SLOT
    while True:
        if not has_begun and any(waiting[scope] for scope in payers.daily):
            granted = BudgetRefusal(Obstacle.RESERVED, "tokens")
        else:
            granted = await recorder.commit_before_effect(lambda tx: ledger.reserve(tx, payers, quote))
        if not isinstance(granted, BudgetRefusal):
            return granted
        if granted.obstacle in (Obstacle.RUN_SPENT, Obstacle.EXCEEDS_ANY_DAY):
            raise _stop(granted, quote)
        if granted.obstacle == Obstacle.DAY_SPENT or runtime.draining or time.monotonic() > deadline:
            wait, last = _wait(granted, recorder.now(), runtime.zone), recorder.transcript.last_entry
            raise Suspend(Wait(wait, recorded=isinstance(last, WaitEntry) and last.limit == wait.limit))
        wanted = [granted.scope] if has_begun and granted.scope is not None else []
        waiting.update(wanted)
        try:
            with recorder.timer.paused():
                await asyncio.sleep(pause)
        finally:
            waiting.subtract(wanted)
        pause = min(pause * 2, _MAX_PAUSE)


@contextlib.asynccontextmanager
async def charged_to_home(stretch: Stretch, model: str, quote: Quote, limit: int) -> AsyncIterator[Charge]:
    """Have the home pay for a reserved call of a test case, whose own database is thrown away."""
    runtime = stretch.runtime
    if runtime.home_store is runtime.store:
        yield Charge(limit)
        return
    account = runtime.accounts.of(stretch.live_agent, stretch.options.daily_limits)
    quote, timeout = replace(quote, max_output=limit), stretch.limits(model).model.timeout
    try:
        async with account.paying(quote, timeout=timeout, patience=timeout) as charge:
            yield charge
    except UnaffordableError as error:
        settle(stretch.recorder, quote.cost(limit), Usage())
        midnight = ledger.next_midnight(stretch.recorder.now(), runtime.zone)
        raise Suspend(Wait(WaitEntry(reason=WaitReason.BUDGET, text=str(error), until=midnight))) from None


def billed(usage: Usage) -> Amount:
    return Amount(usage.input + usage.output, usage.nanos)


def settle(recorder: Recorder, reserved: Amount, usage: Usage | None, *, interrupted: bool = False) -> Amount:
    """Stage the bill and return it. With no usage the bill is unknown, so all that was reserved is spent."""
    bill = Bill(billed(usage), usage.input, usage.cache_read) if usage else Bill(interrupted=interrupted)
    recorder.stage(ledger.settle, recorder.run, bill)
    recorder.budget_left = _minus(recorder.budget_left, bill.amount or reserved)
    return bill.amount or reserved


def _stop(refusal: BudgetRefusal, quote: Quote) -> EndRun:
    least = quote.cost(quote.min_output)
    need = f"{least.tokens:,} tokens" if refusal.unit == "tokens" else money(least.nanos / NANOS_PER_USD)
    limit = (
        f"is left of its {refusal.unit}" if refusal.obstacle == Obstacle.RUN_SPENT else f"all of {refusal.daily_limit}"
    )
    return EndRun(RunStatus.STOPPED, EndReason(refusal.unit), f"its next call could take {need}, more than {limit}")


def _wait(refusal: BudgetRefusal, now: float, zone: tzinfo) -> WaitEntry:
    if refusal.obstacle == Obstacle.RESERVED:
        text, until = "waits for calls in flight to be billed", now + random.uniform(1, 3)
        return WaitEntry(reason=WaitReason.BUDGET, text=text, until=until, limit="reserved")
    midnight = ledger.next_midnight(now, zone)
    text = f"{refusal.daily_limit} is used up for today"
    return WaitEntry(reason=WaitReason.BUDGET, text=text, until=midnight, limit=f"{refusal.unit}:{refusal.scope}")
