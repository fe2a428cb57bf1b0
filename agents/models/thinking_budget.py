"""Keeps a request's budget for reasoning below its output limit, which the ledger may lower for any call."""

from typing import Any

from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP

from .dialects import Dialect

# These are the places in the settings that can hold a budget for reasoning, which counts against the output limit.
_THINKING_BUDGETS = (
    ("anthropic_thinking", "budget_tokens"),
    ("google_thinking_config", "thinking_budget"),
    ("openrouter_reasoning", "max_tokens"),
    ("extra_body", "thinking", "budget_tokens"),
    ("extra_body", "reasoning", "max_tokens"),
    ("extra_body", "thinking_budget"),
)
_THINKING_KEYS = ("thinking", "anthropic_thinking", "openrouter_reasoning", "reasoning", "reasoning_effort")
_OFF: list[Any] = [False, "none", {"type": "disabled"}]
_CLAUDE_MIN_THINKING = 1024
_MIN_ANSWER, _AMPLE_ANSWER = 256, 4096


def fit_thinking(settings: dict[str, Any], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    """Lower any budget for reasoning so that an answer fits the output limit too."""
    most = max_tokens - min(max_tokens // 2, _AMPLE_ANSWER)
    if dialect.is_claude:
        if max_tokens < _CLAUDE_MIN_THINKING + _MIN_ANSWER:
            # A model that adapts its reasoning to the limit keeps the level, as its default is a higher one.
            adapts = dialect.protocol == "anthropic" and not dialect.thinks_on_a_budget and "thinking" in settings
            return _without_thinking(settings) | ({"thinking": settings["thinking"]} if adapts else {})
        most = max(most, _CLAUDE_MIN_THINKING)
    level = settings.get("thinking") if dialect.thinks_on_a_budget else None
    if level and ANTHROPIC_THINKING_BUDGET_MAP.get(level, 0) > most:
        settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": most}} | settings
    for path in _THINKING_BUDGETS:
        settings = _capped(settings, path, most)
    return settings


def _capped(value: Any, path: tuple[str, ...], most: int) -> Any:
    if not path:
        return min(value, most) if isinstance(value, int) else value
    if not isinstance(value, dict) or path[0] not in value:
        return value
    return value | {path[0]: _capped(value[path[0]], path[1:], most)}


def _without_thinking(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop each setting that turns reasoning on."""
    return {
        key: _without_thinking(value) if key == "extra_body" else value
        for key, value in settings.items()
        if key not in _THINKING_KEYS or value in _OFF
    }
