"""pydantic-ai's model for an endpoint, on an SDK client that never retries and sends no key but the endpoint's."""

from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from .providers import Endpoint

# Given no key, an SDK would take one from the environment.
_NO_KEY = "not-set"
# The whole call has its own deadline.
_TIMEOUT = httpx2.Timeout(None, connect=30)
# Under the five seconds after which many servers close an idle connection, perhaps just as it is used.
_KEEP_ALIVE = 4


def build_model(endpoint: Endpoint, pools: dict[Any, httpx2.AsyncClient]) -> Model:
    options: dict[str, Any] = {"api_key": endpoint.key or _NO_KEY}
    if endpoint.sdk != "mistralai":
        options["http_client"] = _pool(endpoint, pools)
    if url := endpoint.url:
        # Anthropic's SDK adds the version, which people also write.
        url = url.rstrip("/").removesuffix("/v1") if endpoint.sdk == "anthropic" else url
        options["azure_endpoint" if endpoint.provider == "azure" and not endpoint.api else "base_url"] = url
    if endpoint.api:
        return _compatible_model(endpoint, options)
    provider = infer_provider_class(endpoint.provider)(**options)
    if endpoint.sdk in ("openai", "anthropic"):
        provider.client.max_retries = 0
    return infer_model(f"{endpoint.provider}:{endpoint.model}", lambda _: provider)


def _compatible_model(endpoint: Endpoint, options: dict[str, Any]) -> Model:
    if endpoint.api == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = _without_environment(AsyncAnthropic(max_retries=0, **options))
        return AnthropicModel(endpoint.model, provider=AnthropicProvider(anthropic_client=anthropic))

    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    openai = _without_environment(AsyncOpenAI(max_retries=0, **options))
    openai.organization = openai.project = openai.admin_api_key = None
    provider = OpenAICompatibleProvider(endpoint.provider, openai_client=openai)
    model_class = OpenAIChatModel if endpoint.api == "openai-chat" else OpenAIResponsesModel
    return model_class(endpoint.model, provider=provider)


def _without_environment(client: Any) -> Any:
    """Drop `*_CUSTOM_HEADERS`, which may hold credentials that are meant for the SDK's own vendor."""
    client._custom_headers = {}
    return client


def _pool(endpoint: Endpoint, pools: dict[Any, httpx2.AsyncClient]) -> httpx2.AsyncClient:
    # A proxy from the environment could not reach this machine's own servers.
    remote = urlsplit(endpoint.url or "").hostname not in ("127.0.0.1", "localhost", "::1")
    key = (endpoint.sdk, remote)
    if key not in pools:
        if endpoint.sdk == "google":
            client_class, unlimited = httpx2.AsyncClient, None
        else:
            # To the aiohttp transport, None means 100.
            client_class, unlimited = import_module(endpoint.sdk).DefaultAioHttpClient, 0
        limits = httpx2.Limits(max_connections=unlimited, keepalive_expiry=_KEEP_ALIVE)
        pools[key] = client_class(limits=limits, timeout=_TIMEOUT, trust_env=remote, follow_redirects=False)
    return pools[key]
