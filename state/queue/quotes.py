"""Amounts of tokens and money, the worst case of a paid call, and the reasons for which a budget refuses one."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

Unit = Literal["tokens", "usd"]


class Amount(NamedTuple):
    tokens: int
    nanos: int


NOTHING = Amount(0, 0)
UNLIMITED = 2**62
"""More than any limit can be, and less than the columns hold."""


@dataclass(slots=True)
class Quote:
    """The worst case of one call. Its output limit may be lowered from `max_output` to `min_output`."""

    fixed: Amount
    nanos_per_output: int = 0
    min_output: int = 0
    max_output: int = 0

    @property
    def is_paid(self) -> bool:
        return bool(self.fixed.nanos or self.nanos_per_output)

    def cost(self, output: int) -> Amount:
        return Amount(self.fixed.tokens + output, self.fixed.nanos + output * self.nanos_per_output)

    def shortfall(self, available: Amount) -> Unit | None:
        """Return the unit in which even the smallest form of the call costs more than is available."""
        need = self.cost(self.min_output)
        return "tokens" if need.tokens > available.tokens else "usd" if need.nanos > max(available.nanos, 0) else None

    def fits(self, output: int, available: Amount) -> bool:
        return not self.shortfall(available) and self.affordable_output(available) >= output

    def affordable_output(self, available: Amount) -> int:
        output = min(self.max_output, available.tokens - self.fixed.tokens)
        if self.nanos_per_output:
            return min(output, (available.nanos - self.fixed.nanos) // self.nanos_per_output)
        return output


class Limit(NamedTuple):
    tokens: int
    nanos: int
    default_tokens: bool = False
    """Whether the owner wrote no token limit. The default one binds and counts only calls that cost no money."""

    def for_call(self, quote: Quote) -> Amount:
        return Amount(UNLIMITED if self.default_tokens and quote.is_paid else self.tokens, self.nanos)


class Obstacle(Enum):
    RUN_SPENT = auto()
    """The budget of the run or of an ancestor cannot pay for the call."""
    EXCEEDS_ANY_DAY = auto()
    DAY_SPENT = auto()
    RESERVED = auto()
    """The call fits only once other calls in flight have been billed."""


class BudgetRefusal(NamedTuple):
    obstacle: Obstacle
    unit: Unit
    scope: str | None = None
    """The scope of the daily limit in the way, or None for the budget of a run."""
    spender: tuple[str, Amount] | None = None
    """The agent of the run whose budget is spent, and what is left of it."""

    @property
    def daily_limit(self) -> str:
        return f"daily_{self.unit} of {self.scope or 'the home'}"
