"""Looks up a model's address, key, limits and prices by its name, without importing any model library."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from ...state.common.config_types import did_you_mean
from ...state.common.secrets import Secrets
from .config import ModelConfig, ProviderConfig
from .info import ModelInfo
from .local import source
from .prices import FixedPrices, ListedPrices
from .providers import ALIASES, BUILTIN, Endpoint

DEFAULT_CONTEXT = 128_000
DEFAULT_MAX_TOKENS = 8192
REASONING_MAX_TOKENS = 32_000
# This is half of a run's default time limit, so that a stalled call leaves time for a fallback or a retry.
DEFAULT_TIMEOUT = 300
# Ollama's smallest default window. It silently truncates a longer prompt, and no request can widen the window.
OLLAMA_CONTEXT = 4096
_ANTHROPIC_CACHE_WRITE = 1.25
# Nobody can host these models themselves, so at any address they cost the vendor's list price.
_PROPRIETARY = re.compile(r"claude-|gemini-|gpt-\d")
# These families reason by default, and take an output limit of 64,000 tokens.
_REASONING = re.compile(
    r"(^|/)(claude-[a-z]+-([5-9]|4[-.][5-9])|gpt-[5-9](?!.*chat)|o[134](?!\w)|gemini-(2\.5|[3-9]|\w+-latest)|grok-[4-9]"
    r"|deepseek-(reasoner|r1))",
    re.IGNORECASE,
)
# The price list gives no window for some models, such as those whose price rises with the prompt.
_WINDOWS = {r"gemini-(2|[3-9]|pro|flash)": 1_048_576, r"gpt-[5-9](?!.*chat)": 400_000, r"claude-": 200_000}
_OLLAMA_PORT = 11434
_PROVIDERS_THAT_COUNT = ("anthropic", "google", "openai", "openai-responses")
_PROVIDERS_WITH_ATTACHMENTS = ("openai", "openai-chat", "openai-responses", "azure", "anthropic", "google")


class Catalog:
    def __init__(
        self,
        providers: dict[str, ProviderConfig],
        models: dict[str, ModelConfig],
        secrets: Secrets,
        home: Path | None = None,
    ) -> None:
        self.secrets = secrets
        self._home = home or Path.cwd()
        self._providers = {name.lower(): config for name, config in providers.items()}
        self._models = {self._split(name): config for name, config in models.items()}
        self._info: dict[str, ModelInfo] = {}

    def problem(self, name: str) -> str | None:
        """Return why the model name can never work, whatever keys are set, or None if it can."""
        provider, model = self._split(name)
        if not provider or not model:
            return f"{name!r} is not a model name like anthropic:claude-sonnet-5-6 or local:default"
        if provider in self._providers:
            return None
        if provider == "local":
            return source.problem(model, self._home)
        if provider not in BUILTIN:
            suggestion = did_you_mean(provider, [*self._providers, *BUILTIN, *ALIASES, "local"])
            advice = suggestion or f"; add [providers.{provider}] to wakeful.toml"
            return f"unknown provider {provider!r} in {name!r}{advice}"
        if not find_spec(BUILTIN[provider].sdk):
            return f"{name} needs another package: pip install 'pydantic-ai-slim[{provider}]'"
        return None

    def missing_key(self, name: str) -> str | None:
        """Return a message if the model needs an API key and none is set."""
        provider, _ = self._split(name)
        variables = self._key_variables(provider)
        optional = provider not in self._providers and provider in BUILTIN and BUILTIN[provider].self_hosted
        if not variables or optional or self._key(provider):
            return None
        return f"{name} needs a key: set {' or '.join(variables)} in the home's .env or in the environment"

    def embedded(self, name: str) -> str | None:
        """Return what the embedded server has to load for this name, or None if the model is served elsewhere."""
        provider, model = self._split(name)
        return source.resolve(model, self._home) if provider == "local" and provider not in self._providers else None

    def endpoint(self, name: str) -> Endpoint:
        """Return the endpoint of a model that is not embedded. The key is read anew each time."""
        provider, model = self._split(name)
        if custom := self._providers.get(provider):
            sdk = "anthropic" if custom.api == "anthropic" else "openai"
            return Endpoint(provider, model, sdk, custom.api, custom.base_url, self._key(provider))
        builtin = BUILTIN[provider]
        url = self.secrets.find(builtin.url_env) or builtin.url
        if url and builtin.self_hosted:
            url = f"{'' if '://' in url else 'http://'}{url.rstrip('/').removesuffix('/v1')}/v1"
        return Endpoint(provider, model, builtin.sdk, builtin.api, url, self._key(provider))

    def info(self, name: str) -> ModelInfo:
        if name not in self._info:
            self._info[name] = self._build_info(name)
        return self._info[name]

    def _build_info(self, name: str) -> ModelInfo:
        provider, model = self._split(name)
        config = self._models.get((provider, model)) or ModelConfig()
        custom = self._providers.get(provider)
        embedded = self.embedded(name)
        small = embedded == source.DEFAULT
        if embedded:
            prices, context = FixedPrices(), source.DEFAULT_CONTEXT if small else source.GGUF_CONTEXT
        else:
            prices, context = self._look_up(provider, model)
        context = config.context or context or _family_window(model)
        attachments = config.attachments
        if attachments is None:
            attachments = ["image", "pdf"] if provider in _PROVIDERS_WITH_ATTACHMENTS and not custom else []
        anthropic = (custom.api if custom else provider) == "anthropic"
        reasons = not embedded and bool(_REASONING.search(model))
        default_limit = source.DEFAULT_MAX_TOKENS if small else REASONING_MAX_TOKENS if reasons else DEFAULT_MAX_TOKENS
        return ModelInfo(
            model=model,
            context=context,
            max_tokens=config.max_tokens or max(min(default_limit, context // 4), 1),
            timeout=config.timeout or (custom and custom.timeout) or DEFAULT_TIMEOUT,
            prices=FixedPrices.of(config, _ANTHROPIC_CACHE_WRITE if anthropic else 1) or prices,
            attachments=frozenset(attachments),
            small=small,
            reasons=reasons,
            counts_tokens=custom.api != "openai-chat" if custom else provider in _PROVIDERS_THAT_COUNT,
        )

    def _look_up(self, provider: str, model: str) -> tuple[FixedPrices | ListedPrices | None, int | None]:
        """Return the model's prices and the size of its context window, each None if unknown."""
        if custom := self._providers.get(provider):
            url = urlsplit(custom.base_url)
            if provider == "ollama" or url.port == _OLLAMA_PORT:
                return None, OLLAMA_CONTEXT
            listed = ListedPrices.find(model, None, custom.base_url) if url.scheme == "https" else None
            if listed is None and _PROPRIETARY.match(model):
                listed = ListedPrices.find(model, None, None)
        elif provider == "ollama":
            return (None, None) if model.endswith("cloud") else (FixedPrices(), OLLAMA_CONTEXT)
        else:
            listed = ListedPrices.find(model, "openai" if provider.startswith("openai") else provider, None)
        return listed, listed.listing.context_window if listed else None

    def _split(self, name: str) -> tuple[str, str]:
        provider, _, model = name.partition(":")
        provider = provider.strip().lower()
        return provider if provider in self._providers else ALIASES.get(provider, provider), model.strip()

    def _key_variables(self, provider: str) -> tuple[str, ...]:
        if custom := self._providers.get(provider):
            return (custom.api_key_env,) if custom.api_key_env else ()
        return BUILTIN[provider].keys if provider in BUILTIN else ()

    def _key(self, provider: str) -> str | None:
        key = next(filter(None, map(self.secrets.find, self._key_variables(provider))), None)
        return key and key.strip()


def _family_window(model: str) -> int:
    name = model.lower().rpartition("/")[2]
    return next((size for family, size in _WINDOWS.items() if re.match(family, name)), DEFAULT_CONTEXT)
