"""The daily limits that an agent's calls count against, and paying for calls that no run of the home reserves."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Self

from ..state.db.store import Store
from ..state.db.transaction import new_id
from ..state.queue import prepayments
from ..state.queue.ledger import HOME, NANOS_PER_USD, day_of, next_midnight
from ..state.queue.prepayments import Prepayment
from ..state.queue.quotes import NOTHING, Amount, BudgetRefusal, Obstacle, Quote
from .config import DailyBudget
from .definition import Agent
from .models.messages import ModelFaultError

# The columns hold 63 bits.
_MAX_AMOUNT = 2**62
_PAUSE = 0.1
_MAX_WAIT_TO_SETTLE = 5.0


def amount(tokens: int, usd: float) -> Amount:
    return Amount(min(tokens, _MAX_AMOUNT), min(round(usd * NANOS_PER_USD), _MAX_AMOUNT))


def daily_limits(agents: Mapping[str, Agent], agent: Agent, of_ancestors: Mapping[str, Amount]) -> dict[str, Amount]:
    """Return the daily limits of a run's agent and of its ancestors' agents.

    For an agent whose file this node lacks, they are those that the parent run handed down.
    """
    limits = {}
    for name, handed_down in {agent.name: None, **of_ancestors}.items():
        if handed_down and name not in agents:
            limits[name] = handed_down
        else:
            budget = agents.get(name, agent).config.budget
            limits[name] = amount(budget.daily_tokens, budget.daily_usd)
    return limits


class UnaffordableError(Exception):
    """A daily limit does not allow the call before `retry_at`, unless it is raised."""

    def __init__(self, refusal: BudgetRefusal, retry_at: float) -> None:
        state = "is held by calls in flight" if refusal.obstacle == Obstacle.RESERVED else "has too little left today"
        super().__init__(f"{refusal.daily_limit} {state}")
        self.refusal = refusal
        self.retry_at = retry_at


@dataclass(slots=True)
class Charge:
    output: int
    """The output limit that was paid for."""
    bill: Amount | None = None
    """The caller sets this when the provider has said what the call cost."""


@dataclass(frozen=True, slots=True)
class Account:
    """Daily limits, with the home's database, in which their spend is booked."""

    store: Store
    zone: tzinfo
    limits: dict[str, Amount]
    """The limits by scope, in this order: the home, the agent, its ancestors' agents."""

    @property
    def tightest(self) -> Amount:
        return Amount(*map(min, zip(*self.limits.values(), strict=True)))

    def halved(self) -> Self:
        """Return an account that pays only while half of each limit is left."""
        limits = {scope: Amount(tokens // 2, nanos // 2) for scope, (tokens, nanos) in self.limits.items()}
        return replace(self, limits=limits)

    @contextlib.asynccontextmanager
    async def paying(self, quote: Quote, *, timeout: float, patience: float) -> AsyncIterator[Charge]:
        """Charge the worst case of the call that is made inside, and refund what its bill leaves of that.

        The call takes at most `timeout` seconds. It waits up to `patience` seconds for the bills of other calls.
        """
        payment = Prepayment(f"call:{new_id()}", day_of(self.store.clock.now(), self.zone).isoformat(), self.limits)
        charge = Charge(0, NOTHING)
        try:
            charge = Charge(await self._prepay(payment, quote, timeout, patience))
            yield charge
        except ModelFaultError as fault:
            if not fault.billed:
                charge.bill = NOTHING
            raise
        finally:
            # During an outage the write stays queued. If it is lost, the worst case stays charged.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_MAX_WAIT_TO_SETTLE):
                    await self.store.write(prepayments.settle, payment, charge.bill)

    async def _prepay(self, payment: Prepayment, quote: Quote, timeout: float, patience: float) -> int:
        deadline = time.monotonic() + patience
        while isinstance(output := await self.store.write(prepayments.prepay, payment, quote, timeout), BudgetRefusal):
            now = self.store.clock.now()
            if output.obstacle != Obstacle.RESERVED:
                raise UnaffordableError(output, next_midnight(now, self.zone))
            if time.monotonic() >= deadline:
                raise UnaffordableError(output, now + patience)
            await asyncio.sleep(_PAUSE)
        return output


@dataclass(frozen=True, slots=True)
class Accounts:
    """The daily limits of a home and of its agents."""

    store: Store
    zone: tzinfo
    budget: DailyBudget
    agents: Mapping[str, Agent]

    def of(self, agent: Agent | None, of_ancestors: Mapping[str, Amount] = {}) -> Account:
        """With no agent, only the home's limits count."""
        home = amount(self.budget.daily_tokens, self.budget.daily_usd)
        own = daily_limits(self.agents, agent, of_ancestors) if agent else {}
        return Account(self.store, self.zone, {HOME: home, **own})
