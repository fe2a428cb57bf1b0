"""Reserving a model call's worst case before it is made, and settling it afterwards."""

import asyncio
import contextlib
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
from ...state.queue.quotes import Amount, BudgetRefusal, Limit, Obstacle, Quote
from ...state.rows import RunRow
from ...state.types import EndReason, RunStatus, WaitReason
from ..accounts import Charge, UnaffordableError, limit
from ..config import AgentConfig
from ..definition import Agent
from ..models.info import MIN_USEFUL_OUTPUT, ModelInfo
from ..models.messages import Usage
from ..runtime import Runtime
from .recorder import Recorder
from .stretch import Stretch
from .waits import EndRun, Suspend, Wait

MAX_WAIT_IN_SLOT = 30.0
_FIRST_PAUSE, _MAX_PAUSE = 0.01, 0.25


def _after(left: Limit, spent: Amount) -> Limit:
    counted = 0 if left.default_tokens and spent.nanos else spent.tokens
    return Limit(left.tokens - counted, left.nanos - spent.nanos, left.default_tokens)


def _run_limit(allowance: AllowanceEntry) -> Limit:
    return limit(allowance.budget.tokens, allowance.budget.usd, allowance.default_tokens)


def _allowance(config: AgentConfig, steps_used: int, seconds_used: float) -> AllowanceEntry:
    given = config.budget
    budget = RunBudget(
        steps=given.steps,
        tokens=given.tokens,
        usd=given.usd,
        seconds=given.time,
        daily_usd=given.daily_usd,
        daily_tokens=given.daily_tokens,
    )
    return AllowanceEntry(
        steps_used=steps_used,
        seconds_used=seconds_used,
        budget=budget,
        default_tokens="tokens" not in given.model_fields_set,
        models=config.model,
    )


def grant(recorder: Recorder, config: AgentConfig, seconds_used: float) -> None:
    """Give a new or resumed run its budget and its models, as the agent's file has them now."""
    allowance = _allowance(config, recorder.steps, round(seconds_used, 3))
    recorder.record(allowance)
    recorder.budget_left = _run_limit(allowance)
    recorder.stage(ledger.allow, recorder.run, recorder.budget_left)


def follow_file(recorder: Recorder, old: AllowanceEntry, config: AgentConfig) -> None:
    """Give a run that wakes the models that its file has now, and the budget too if it has made no step."""
    if recorder.steps:
        new = old.model_copy(update={"models": config.model})
    else:
        new = _allowance(config, old.steps_used, old.seconds_used)
    if new.to_json() != old.to_json():
        recorder.record(new)
        before, after, left = _run_limit(old), _run_limit(new), recorder.budget_left
        tokens, nanos = left.tokens + after.tokens - before.tokens, left.nanos + after.nanos - before.nanos
        recorder.budget_left = Limit(tokens, nanos, after.default_tokens)
        recorder.stage(ledger.change_allowance, recorder.run, before, after)


def is_nearly_spent(recorder: Recorder, info: ModelInfo, max_input: int) -> bool:
    """Whether the run's budget may be unable to reserve a call once three more like the last one are paid."""
    last = recorder.transcript.last_bill or Amount(0, 0)
    smallest = info.quote(max_input, MIN_USEFUL_OUTPUT)
    left = _after(recorder.budget_left, Amount(3 * last.tokens, 3 * last.nanos))
    return smallest.shortfall(left.for_call(smallest)) is not None


def takes_half(recorder: Recorder, quote: Quote) -> bool:
    """Whether the call's input alone would hold half of what the run's budget has left."""
    left = recorder.budget_left.for_call(quote)
    return quote.fixed.tokens > left.tokens / 2 or quote.fixed.nanos > max(left.nanos, 0) / 2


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
async def charged_to_home(stretch: Stretch, model: str, quote: Quote, output: int) -> AsyncIterator[Charge]:
    """Have the home pay for a reserved call of a test case, whose own database is thrown away."""
    runtime = stretch.runtime
    if runtime.home_store is runtime.store:
        yield Charge(output)
        return
    account = runtime.accounts.of(stretch.live_agent, stretch.options.daily_limits)
    quote, timeout = replace(quote, max_output=output), stretch.limits(model).model.timeout
    try:
        async with account.paying(quote, timeout=timeout, patience=timeout) as charge:
            yield charge
    except UnaffordableError as error:
        settle(stretch.recorder, quote.cost(output), Usage())
        midnight = ledger.next_midnight(stretch.recorder.now(), runtime.zone)
        raise Suspend(Wait(WaitEntry(reason=WaitReason.BUDGET, text=str(error), until=midnight))) from None


def billed(usage: Usage) -> Amount:
    return Amount(usage.input + usage.output, usage.nanos)


def settle(recorder: Recorder, reserved: Amount, usage: Usage | None, *, interrupted: bool = False) -> Amount:
    """Stage the bill and return it. With no usage the bill is unknown, so all that was reserved is spent."""
    bill = Bill(billed(usage), usage.input, usage.cache_read) if usage else Bill(interrupted=interrupted)
    recorder.stage(ledger.settle, recorder.run, bill)
    recorder.budget_left = _after(recorder.budget_left, bill.amount or reserved)
    return bill.amount or reserved


def _stop(refusal: BudgetRefusal, quote: Quote) -> EndRun:
    def spell(amount: Amount) -> str:
        tokens, nanos = (max(number, 0) for number in amount)
        return f"{tokens:,} tokens" if refusal.unit == "tokens" else money(nanos / NANOS_PER_USD)

    need = f"its next model call could take {spell(quote.cost(quote.min_output))}"
    if refusal.unit == "usd":
        need += f" for up to {quote.fixed.tokens:,} tokens of input"
    if refusal.spender:
        agent, left = refusal.spender
        detail = f"{need}, and only {spell(left)} is left; raise budget.{refusal.unit} of {agent}"
    else:
        detail = f"{need}, more than a whole day allows; raise budget.{refusal.daily_limit}"
    return EndRun(RunStatus.STOPPED, EndReason(refusal.unit), detail)


def _wait(refusal: BudgetRefusal, now: float, zone: tzinfo) -> WaitEntry:
    if refusal.obstacle == Obstacle.RESERVED:
        text, until = "waits for calls in flight to be billed", now + random.uniform(1, 3)
        return WaitEntry(reason=WaitReason.BUDGET, text=text, until=until, limit="reserved")
    midnight = ledger.next_midnight(now, zone)
    text = f"{refusal.daily_limit} is used up for today"
    return WaitEntry(reason=WaitReason.BUDGET, text=text, until=midnight, limit=f"{refusal.unit}:{refusal.scope}")
