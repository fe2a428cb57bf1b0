"""The providers that need no `[providers.*]` table, and the address of any model."""

from dataclasses import dataclass, field
from typing import Literal

from .config import Api

Sdk = Literal["openai", "anthropic", "google", "mistralai"]


@dataclass(frozen=True, slots=True)
class Builtin:
    keys: tuple[str, ...]
    """The variables that may hold its key."""
    url_env: str
    sdk: Sdk = "openai"
    url: str | None = None
    """None leaves the address to pydantic-ai."""
    api: Api | None = None
    """Set where its compatible endpoint is used, to spare users another SDK."""
    self_hosted: bool = False
    """Then a key is optional."""


def _usual(stem: str, *other_keys: str, sdk: Sdk = "openai") -> Builtin:
    return Builtin((f"{stem}_API_KEY", *other_keys), f"{stem}_BASE_URL", sdk)


def _compatible(key: str, url_env: str, url: str) -> Builtin:
    return Builtin((key,), url_env, url=url, api="openai-chat")


_PLAIN = "openai openrouter cerebras crusoe deepseek fireworks meta moonshotai nebius ovhcloud sambanova together zai"

BUILTIN = {name: _usual(name.upper()) for name in _PLAIN.split()} | {
    "openai-chat": _usual("OPENAI"),
    "openai-responses": _usual("OPENAI"),
    "anthropic": _usual("ANTHROPIC", sdk="anthropic"),
    "google": _usual("GOOGLE", "GEMINI_API_KEY", sdk="google"),
    "mistral": _usual("MISTRAL", sdk="mistralai"),
    "alibaba": _usual("ALIBABA", "DASHSCOPE_API_KEY"),
    "vercel": _usual("VERCEL_AI_GATEWAY"),
    "azure": Builtin(("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT"),
    "heroku": Builtin(("HEROKU_INFERENCE_KEY",), "HEROKU_INFERENCE_URL"),
    "ollama": Builtin(("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", url="http://127.0.0.1:11434/v1", self_hosted=True),
    "vllm": Builtin(("VLLM_API_KEY",), "VLLM_BASE_URL", url="http://127.0.0.1:8000/v1", self_hosted=True),
    "groq": _compatible("GROQ_API_KEY", "GROQ_BASE_URL", "https://api.groq.com/openai/v1"),
    "xai": _compatible("XAI_API_KEY", "XAI_BASE_URL", "https://api.x.ai/v1"),
    "cohere": _compatible("CO_API_KEY", "CO_BASE_URL", "https://api.cohere.ai/compatibility/v1"),
    "huggingface": _compatible("HF_TOKEN", "HF_BASE_URL", "https://router.huggingface.co/v1"),
}
ALIASES = {"gemini": "google", "google-gla": "google"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """All that a client is built from, so an equal endpoint needs no new client."""

    provider: str
    model: str
    sdk: Sdk
    api: Api | None
    """None for a provider that pydantic-ai knows."""
    url: str | None
    key: str | None = field(repr=False)
