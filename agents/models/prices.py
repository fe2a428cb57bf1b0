"""What tokens cost, in nano-dollars: as the owner configured it, or from the price list that genai-prices ships."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ...state.queue.ledger import NANOS_PER_USD
from .config import ModelConfig

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo
    from pydantic_ai.usage import RequestUsage

_PER_TOKEN = NANOS_PER_USD // 10**6
# These rates are for content that Wakeful never sends or asks for.
_UNUSED_RATE = re.compile(r"audio|video|output_image|_\d+h_")


@dataclass(frozen=True, slots=True)
class FixedPrices:
    """Prices that the owner configured, in nano-dollars per token."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0

    @classmethod
    def of(cls, config: ModelConfig, write_markup: float = 1) -> "FixedPrices | None":
        if config.input_usd is None or config.output_usd is None:
            return None
        read = config.input_usd if config.cache_read_usd is None else config.cache_read_usd
        write = config.input_usd * write_markup if config.cache_write_usd is None else config.cache_write_usd
        return cls(*(round(usd * _PER_TOKEN, 6) for usd in (config.input_usd, config.output_usd, read, write)))

    def worst_rates(self, input_tokens: int) -> tuple[float, float]:
        return max(self.input, self.cache_read, self.cache_write), self.output

    def search_fee(self) -> float:
        return 0

    def cost(self, usage: "RequestUsage") -> int:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        fresh = max(usage.input_tokens - read - written, 0)
        cached = read * self.cache_read + written * self.cache_write
        return round(fresh * self.input + cached + usage.output_tokens * self.output)


@dataclass(frozen=True, slots=True)
class ListedPrices:
    """Prices from the price list, which can change with the date, the hour and the size of the prompt."""

    listing: "ModelInfo"

    @classmethod
    def find(cls, model: str, provider: str | None, url: str | None) -> "ListedPrices | None":
        from genai_prices.data_snapshot import get_snapshot

        try:
            return cls(get_snapshot().find_provider_model(model, None, provider, url)[1])
        except LookupError:
            return None

    def worst_rates(self, input_tokens: int) -> tuple[float, float]:
        now, worst = datetime.now(UTC), [0.0, 0.0]
        for moment in (now, now + timedelta(hours=1)):
            for key, price in vars(self.listing.get_prices(moment)).items():
                if price is not None and key.endswith("_mtok") and not _UNUSED_RATE.search(key):
                    is_output = key.startswith("output")
                    worst[is_output] = max(worst[is_output], _highest_rate(price, input_tokens) * _PER_TOKEN)
        return worst[0], worst[1]

    def search_fee(self) -> float:
        return (
            _highest_rate(self.listing.get_prices(datetime.now(UTC)).web_searches_kcount or 0, 0) * NANOS_PER_USD / 1000
        )

    def cost(self, usage: "RequestUsage") -> int:
        try:
            return round(self.listing.get_prices(datetime.now(UTC)).calc_price(usage)["total_price"] * NANOS_PER_USD)
        except ValueError:
            # The counts contradict each other, as with more cached tokens than input.
            per_input, per_output = self.worst_rates(usage.input_tokens)
            return round(usage.input_tokens * per_input + usage.output_tokens * per_output)


def _highest_rate(price: Any, input_tokens: int) -> float:
    if not hasattr(price, "tiers"):
        return float(price)
    return float(max([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)]))
