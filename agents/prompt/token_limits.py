"""How large a prompt, its parts and a reply may be."""

from dataclasses import dataclass

from ...state.queue.entries import RunBudget
from ...state.queue.ledger import NANOS_PER_USD
from ...state.queue.quotes import Limit
from ..config import DailyBudget
from ..models.info import MIN_USEFUL_OUTPUT, ModelInfo

MAX_PAGE = 16_000
MAX_RAISED_OUTPUT = 64_000


@dataclass(slots=True)
class TokenLimits:
    """The limits of one run on one model."""

    model: ModelInfo
    budget: RunBudget
    home_budget: DailyBudget
    configured_output: int | None
    """The agent's `max_tokens`, if its file sets one."""
    learnt_window: int | None

    @property
    def window(self) -> int:
        return min(self.model.context, self.learnt_window or self.model.context)

    @property
    def affordable_input(self) -> int:
        """How many input tokens the run's whole budget buys."""
        return _tokens_bought(self.budget.tokens, self.budget.usd, self.model.worst_rates(self.model.context)[0])

    @property
    def raised_output(self) -> int:
        """The output limit after a reply that was cut off while it reasoned. The ledger lowers it to what is left."""
        if self.configured_output or self.model.small:
            return self.output
        return max(self.output, min(2 * self.model.max_tokens, MAX_RAISED_OUTPUT))

    def input_bought_by(self, amount: Limit) -> int:
        return _tokens_bought(
            amount.tokens, amount.nanos / NANOS_PER_USD, self.model.worst_rates(self.model.context)[0]
        )

    @property
    def output(self) -> int:
        """The output limit of a call. The default leaves budget for a retry, as a broken call costs its reservation."""
        if self.configured_output:
            return int(self.configured_output)
        tokens = min(self.budget.tokens, self.budget.daily_tokens, self.home_budget.daily_tokens)
        usd = min(self.budget.usd, self.budget.daily_usd, self.home_budget.daily_usd)
        quarter = _tokens_bought(tokens, usd, self.model.worst_rates(0)[1]) // 4
        return min(self.model.max_tokens, max(quarter, MIN_USEFUL_OUTPUT))

    @property
    def page_size(self) -> int:
        """How many characters of a tool's result the model is shown, which is at most a third of the window."""
        return min(self.window, MAX_PAGE)

    @property
    def plain_text_size(self) -> int:
        """How many characters of a conversation a summary call may read: half the window, and little of the budget."""
        return min(self.window * 3 // 2, self.affordable_input // 3)


def _tokens_bought(max_tokens: int, usd: float, nanos_per_token: float) -> int:
    return int(min(max_tokens, usd * NANOS_PER_USD / nanos_per_token) if nanos_per_token else max_tokens)


def fair_share(sizes: list[int], total: int) -> int:
    """Return the largest cap on each of several texts under which they fit the total together."""
    for index, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - index) > total:
            return total // (len(sizes) - index)
        total -= size
    return max(sizes, default=0)
