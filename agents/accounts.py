"""The daily limits that an agent's calls count against, and paying for calls that no run of the home reserves."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import TYPE_CHECKING, Self

from ..state.db.transaction import new_id
from ..state.queue import prepayments
from ..state.queue.ledger import HOME, NANOS_PER_USD, day_of, next_midnight
from ..state.queue.prepayments import Prepayment
from ..state.queue.quotes import NOTHING, UNLIMITED, Amount, BudgetRefusal, Limit, Obstacle, Quote
from .config import Budget, DailyBudget
from .definition import Agent
from .models.messages import ModelFaultError

if TYPE_CHECKING:  # `wakeful check` needs only the limits.
    from ..state.db.store import Store

_PAUSE = 0.1
_MAX_WAIT_TO_SETTLE = 5.0


def limit(tokens: int, usd: float, default_tokens: bool) -> Limit:
    return Limit(min(tokens, UNLIMITED), min(round(usd * NANOS_PER_USD), UNLIMITED), default_tokens)


def daily_limit(budget: Budget | DailyBudget) -> Limit:
    return limit(budget.daily_tokens, budget.daily_usd, "daily_tokens" not in budget.model_fields_set)


def daily_limits(agents: Mapping[str, Agent], agent: Agent, of_ancestors: Mapping[str, Limit]) -> dict[str, Limit]:
    """Return the daily limits of a run's agent and of its ancestors' agents.

    For an agent whose file this node lacks, they are those that the parent run handed down.
    """
    limits = {}
    for name, handed_down in {agent.name: None, **of_ancestors}.items():
        if handed_down and name not in agents:
            limits[name] = handed_down
        else:
            limits[name] = daily_limit(agents.get(name, agent).config.budget)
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

    store: "Store"
    zone: tzinfo
    limits: dict[str, Limit]
    """The limits by scope, in this order: the home, the agent, its ancestors' agents."""

    @property
    def tightest(self) -> Amount:
        return Amount(
            min(each.tokens for each in self.limits.values()), min(each.nanos for each in self.limits.values())
        )

    def halved(self) -> Self:
        """Return an account that pays only while half of each limit is left."""
        limits = {
            scope: Limit(tokens // 2, nanos // 2, default) for scope, (tokens, nanos, default) in self.limits.items()
        }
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

    store: "Store"
    zone: tzinfo
    budget: DailyBudget
    agents: Mapping[str, Agent]

    def of(self, agent: Agent | None, of_ancestors: Mapping[str, Limit] = {}) -> Account:
        """With no agent, only the home's limits count."""
        home = daily_limit(self.budget)
        own = daily_limits(self.agents, agent, of_ancestors) if agent else {}
        return Account(self.store, self.zone, {HOME: home, **own})
