"""The providers that need no `[providers.*]` table, and the address of any model."""

from dataclasses import dataclass, field
from typing import Literal

from .config import Api

Sdk = Literal["openai", "anthropic", "google", "mistralai"]


@dataclass(frozen=True, slots=True)
class BuiltinProvider:
    keys: tuple[str, ...]
    """The variables that may hold its key."""
    url_env: str
    sdk: Sdk = "openai"
    url: str | None = None
    """The default address, or None to leave it to pydantic-ai."""
    api: Api | None = None
    """The API of the provider's compatible endpoint, if that is used to spare users another SDK."""
    self_hosted: bool = False
    """Whether people run the server themselves, which makes a key optional."""


def _conventional(stem: str, *other_keys: str, sdk: Sdk = "openai") -> BuiltinProvider:
    """Describe a provider whose variables are `STEM_API_KEY` and `STEM_BASE_URL`."""
    return BuiltinProvider((f"{stem}_API_KEY", *other_keys), f"{stem}_BASE_URL", sdk)


def _compatible(key: str, url_env: str, url: str) -> BuiltinProvider:
    return BuiltinProvider((key,), url_env, url=url, api="openai-chat")


_CONVENTIONAL_NAMES = (
    "openai openrouter cerebras crusoe deepseek fireworks meta moonshotai nebius ovhcloud sambanova together zai"
)

BUILTIN = {name: _conventional(name.upper()) for name in _CONVENTIONAL_NAMES.split()} | {
    "openai-chat": _conventional("OPENAI"),
    "openai-responses": _conventional("OPENAI"),
    "anthropic": _conventional("ANTHROPIC", sdk="anthropic"),
    "google": _conventional("GOOGLE", "GEMINI_API_KEY", sdk="google"),
    "mistral": _conventional("MISTRAL", sdk="mistralai"),
    "alibaba": _conventional("ALIBABA", "DASHSCOPE_API_KEY"),
    "vercel": _conventional("VERCEL_AI_GATEWAY"),
    "azure": BuiltinProvider(("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT"),
    "heroku": BuiltinProvider(("HEROKU_INFERENCE_KEY",), "HEROKU_INFERENCE_URL"),
    "ollama": BuiltinProvider(
        ("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", url="http://127.0.0.1:11434/v1", self_hosted=True
    ),
    "vllm": BuiltinProvider(("VLLM_API_KEY",), "VLLM_BASE_URL", url="http://127.0.0.1:8000/v1", self_hosted=True),
    "groq": _compatible("GROQ_API_KEY", "GROQ_BASE_URL", "https://api.groq.com/openai/v1"),
    "xai": _compatible("XAI_API_KEY", "XAI_BASE_URL", "https://api.x.ai/v1"),
    "cohere": _compatible("CO_API_KEY", "CO_BASE_URL", "https://api.cohere.ai/compatibility/v1"),
    "huggingface": _compatible("HF_TOKEN", "HF_BASE_URL", "https://router.huggingface.co/v1"),
}
ALIASES = {"gemini": "google", "google-gla": "google"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Everything that a client is built from, so an equal endpoint needs no new client."""

    provider: str
    model: str
    sdk: Sdk
    api: Api | None
    """The API of a compatible server, or None for a provider that pydantic-ai knows."""
    url: str | None
    key: str | None = field(repr=False)
