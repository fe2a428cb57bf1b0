"""An agent's `model_settings` over our defaults, less what would slip past the budget."""

import re
from typing import Any
from urllib.parse import urlsplit

from ...state.common.config_types import parse_duration
from .info import HOSTED_USES, ModelInfo
from .local import source
from .prices import ListedPrices
from .providers import Endpoint

# Each would lift the output limit, multiply the replies or send a request twice.
_RESERVED = re.compile(
    r"max_?(\w+_?)?tokens|n|n_predict|num_predict|best_of|candidate_?count|max_tool_calls|max_retries|model|stream",
    re.IGNORECASE,
)
# Each is charged at other rates than the listed ones.
_REPRICING = re.compile(
    r"\w*service_tier|anthropic_(speed|inference_geo)|openai_(native_tools|reasoning_mode)|openrouter_models"
)
_ORDINARY = (None, "auto", "default", "standard", "standard_only", "flex")
_LONG_RETENTION = re.compile(r"\b\d+h\b")


def settings_problem(settings: dict[str, Any], info: ModelInfo) -> str | None:
    """Why a model cannot be called with these settings."""
    body = settings.get("extra_body") or {}
    if not isinstance(body, dict):
        return "model_settings.extra_body must be a mapping"
    if isinstance(info.prices, ListedPrices):
        for key, value in (settings | body).items():
            costlier = _REPRICING.fullmatch(key) and value not in _ORDINARY
            if costlier or ("cache" in key and _LONG_RETENTION.search(str(value))):
                return f"model_settings.{key} changes the price; state the prices under [models] in wakeful.toml"
    return None


def compose(info: ModelInfo, own: dict[str, Any], responses: bool, hosted: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"cache": True} | (source.DEFAULT_SETTINGS if info.small else {})
    if responses:
        settings["openai_store"] = False
    settings |= _unreserved(own)
    body = _unreserved(settings.pop("extra_body", None) or {})
    if responses and hosted:
        body["max_tool_calls"] = HOSTED_USES
    if "timeout" in settings:
        settings["timeout"] = parse_duration(settings["timeout"])
    return settings | {"extra_body": body} if body else settings


def limit_spellings(endpoint: Endpoint) -> tuple[str, ...]:
    """The names for the output limit on a compatible server. Most ignore the one that they do not know."""
    if endpoint.api != "openai-chat":
        return ()
    host = urlsplit(endpoint.url or "").hostname or ""
    if host.endswith((".openai.com", ".azure.com", ".googleapis.com")):
        return ("max_completion_tokens",)
    if host.endswith((".mistral.ai", ".cohere.ai")):
        return ("max_tokens",)
    return "max_tokens", "max_completion_tokens"


def limited(settings: dict[str, Any], max_tokens: int, spellings: tuple[str, ...]) -> dict[str, Any]:
    if spellings:
        return settings | {"extra_body": settings.get("extra_body", {}) | dict.fromkeys(spellings, max_tokens)}
    return settings | {"max_tokens": max_tokens}


def _unreserved(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not _RESERVED.fullmatch(key)}
