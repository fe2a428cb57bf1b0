"""pydantic-ai's model for an endpoint, on an SDK client that never retries and sends no key but the endpoint's."""

from typing import Any

from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from .http import Pools, is_proxied
from .providers import Endpoint

# Given no key, an SDK would take one from the environment.
_NO_KEY = "not-set"


def build_model(endpoint: Endpoint, pools: Pools) -> Model:
    options: dict[str, Any] = {"api_key": endpoint.key or _NO_KEY}
    if endpoint.sdk != "mistralai":
        options["http_client"] = pools.client(endpoint)
    if url := endpoint.url:
        # Anthropic's SDK adds the version, which people also write.
        url = url.rstrip("/").removesuffix("/v1") if endpoint.sdk == "anthropic" else url
        options["azure_endpoint" if endpoint.provider == "azure" and not endpoint.api else "base_url"] = url
    if endpoint.api:
        return _compatible_model(endpoint, options, pools)
    provider = infer_provider_class(endpoint.provider)(**options)
    if endpoint.sdk in ("openai", "anthropic"):
        provider.client.max_retries = 0
    return infer_model(f"{endpoint.provider}:{endpoint.model}", lambda _: provider)


def _compatible_model(endpoint: Endpoint, options: dict[str, Any], pools: Pools) -> Model:
    if endpoint.api == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = _without_environment(AsyncAnthropic(max_retries=0, **options))
        return AnthropicModel(endpoint.model, provider=AnthropicProvider(anthropic_client=anthropic))

    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    from .openai_compat import ChatModel, DirectClient

    if is_proxied(endpoint) or {"@", "?"} & set(options["base_url"]):
        openai = AsyncOpenAI(max_retries=0, **options)
    else:
        openai = DirectClient(max_retries=0, **options)
        openai.pools = pools
    _without_environment(openai)
    openai.organization = openai.project = openai.admin_api_key = None
    provider = OpenAICompatibleProvider(endpoint.provider, openai_client=openai)
    model_class = ChatModel if endpoint.api == "openai-chat" else OpenAIResponsesModel
    return model_class(endpoint.model, provider=provider)


def _without_environment(client: Any) -> Any:
    """Drop `*_CUSTOM_HEADERS`, which may hold credentials that are meant for the SDK's own vendor."""
    client._custom_headers = {}
    return client
