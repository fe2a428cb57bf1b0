"""The `[providers.*]` and `[models.*]` tables of wakeful.toml."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, field_validator, model_validator

from ...state.common.config_types import AnyCase, Count, Duration, Many, Section, Variable, parse_money

Api = Literal["openai-chat", "openai-responses", "anthropic"]
AttachmentKind = Literal["image", "pdf"]


def _price(value: Any) -> float:
    return 0.0 if re.fullmatch(r"\$?0+(\.0*)?", str(value).strip()) else parse_money(value)


Price = Annotated[float, BeforeValidator(_price)]


class ProviderConfig(Section):
    api: AnyCase[Api] = "openai-chat"
    base_url: str
    api_key_env: Variable | None = None
    timeout: Duration | None = None

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL like http://127.0.0.1:8000/v1")
        return parts.geturl()


class ModelConfig(Section):
    """Prices are in dollars per million tokens. Cached tokens cost `input_usd` unless they have their own price."""

    input_usd: Price | None = None
    output_usd: Price | None = None
    cache_read_usd: Price | None = None
    cache_write_usd: Price | None = None
    context: Count | None = None
    max_tokens: Count | None = None
    attachments: Many[AnyCase[AttachmentKind]] | None = None
    timeout: Duration | None = None

    @model_validator(mode="after")
    def _has_both_prices(self) -> Self:
        prices = (self.input_usd, self.output_usd, self.cache_read_usd, self.cache_write_usd)
        if None in prices[:2] and any(price is not None for price in prices):
            raise ValueError("a price needs both input_usd and output_usd")
        return self
