"""Merges an agent's `model_settings` over our defaults, and drops those that would let a call pass its budget."""

import re
from typing import Any
from urllib.parse import urlsplit

from ...state.common.config_types import parse_duration
from .info import ModelInfo
from .local import source
from .messages import HostedTools
from .prices import ListedPrices
from .providers import Endpoint

# Each of these settings would lift the output limit, multiply the replies or send a request twice.
_RESERVED = re.compile(
    r"max_?(\w+_?)?tokens|n|n_predict|num_predict|best_of|candidate_?count|max_tool_calls|max_retries|model|stream",
    re.IGNORECASE,
)
# Each of these settings makes the provider charge other rates than the listed ones.
_REPRICING = re.compile(
    r"\w*service_tier|anthropic_(speed|inference_geo)|openai_(native_tools|reasoning_mode)|openrouter_models"
)
_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only", "flex")
_LONG_RETENTION = re.compile(r"\b\d+h\b")


def settings_problem(settings: dict[str, Any], info: ModelInfo) -> str | None:
    """Return why the model cannot be called with these settings, or None if it can."""
    body = settings.get("extra_body") or {}
    if not isinstance(body, dict):
        return "model_settings.extra_body must be a mapping"
    if isinstance(info.prices, ListedPrices):
        for key, value in (settings | body).items():
            costlier = _REPRICING.fullmatch(key) and value not in _STANDARD_TIERS
            if costlier or ("cache" in key and _LONG_RETENTION.search(str(value))):
                return f"model_settings.{key} changes the price; state the prices under [models] in wakeful.toml"
    return None


def compose(
    info: ModelInfo, agent_settings: dict[str, Any], is_responses_api: bool, hosted: HostedTools
) -> dict[str, Any]:
    settings: dict[str, Any] = {"cache": True} | (source.DEFAULT_SETTINGS if info.small else {})
    if is_responses_api:
        settings["openai_store"] = False
    settings |= _without_reserved(agent_settings)
    body = _without_reserved(settings.pop("extra_body", None) or {})
    if is_responses_api and hosted.names:
        body["max_tool_calls"] = hosted.uses
    if "timeout" in settings:
        settings["timeout"] = parse_duration(settings["timeout"])
    return settings | {"extra_body": body} if body else settings


def max_tokens_keys(endpoint: Endpoint) -> tuple[str, ...]:
    """Return the keys that set the output limit on a compatible server. Most ignore the one they do not know."""
    if endpoint.api != "openai-chat":
        return ()
    host = urlsplit(endpoint.url or "").hostname or ""
    if host.endswith((".openai.com", ".azure.com", ".googleapis.com")):
        return ("max_completion_tokens",)
    if host.endswith((".mistral.ai", ".cohere.ai")):
        return ("max_tokens",)
    return "max_tokens", "max_completion_tokens"


def with_max_tokens(settings: dict[str, Any], max_tokens: int, keys: tuple[str, ...]) -> dict[str, Any]:
    if keys:
        return settings | {"extra_body": settings.get("extra_body", {}) | dict.fromkeys(keys, max_tokens)}
    return settings | {"max_tokens": max_tokens}


def _without_reserved(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not _RESERVED.fullmatch(key)}
