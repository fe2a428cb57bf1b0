"""Builds pydantic-ai's model for an endpoint, on an SDK client that never retries and sends only the endpoint's key."""

from typing import TYPE_CHECKING, Any, cast

from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS
from pydantic_ai.providers import infer_provider_class

from .http import Pools, is_proxied
from .providers import Endpoint

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

# Given no key, an SDK would take one from the environment.
_NO_KEY = "not-set"


def build_model(endpoint: Endpoint, pools: Pools, *, responses_api: bool = False) -> Model:
    """With `responses_api`, an endpoint that is set up for Chat Completions is asked through Responses."""
    model = _default_model(endpoint, pools)
    if endpoint.sdk != "openai":
        return model

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

    if not isinstance(model, OpenAIChatModel):
        return model
    provider: Any = model.provider
    if responses_api or _needs_responses_api(endpoint):
        return OpenAIResponsesModel(endpoint.model, provider=provider)
    # pydantic-ai takes its tags out of a text even where they are quoted. With blanks after the opening tag it finds
    # none, which leaves them to `reasoning.py`, and it still sends reasoning back in tags that the model knows.
    opening, closing = model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
    profile: Any = {"thinking_tags": (f"{opening} \t", closing)}
    if endpoint.api:  # Some servers count reasoning in `total_tokens` alone, and bill it all the same.
        profile["openai_chat_completion_tokens_omit_reasoning"] = True
    return type(model)(endpoint.model, provider=provider, profile=profile)


def _needs_responses_api(endpoint: Endpoint) -> bool:
    """Whether this is one of the models on Azure that take tools with reasoning only through Responses."""
    from pydantic_ai.providers.openai import OpenAIProvider

    if endpoint.provider != "azure" or endpoint.api:
        return False
    profile = OpenAIProvider.model_profile(endpoint.model.lower()) or {}
    return bool(profile.get("openai_chat_function_tools_require_reasoning_off"))


def _default_model(endpoint: Endpoint, pools: Pools) -> Model:
    options: dict[str, Any] = {"api_key": endpoint.key or _NO_KEY}
    if endpoint.sdk != "mistralai":
        options["http_client"] = pools.client(endpoint)
    if url := endpoint.url:
        # Anthropic's SDK appends /v1 itself, and people often write it too.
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

        anthropic = AsyncAnthropic(max_retries=0, **options)
        _drop_environment_headers(anthropic)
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
    _drop_environment_headers(openai)
    openai.organization = openai.project = openai.admin_api_key = None
    provider = OpenAICompatibleProvider(endpoint.provider, openai_client=openai)
    if endpoint.api != "openai-chat":
        return OpenAIResponsesModel(endpoint.model, provider=provider)
    return ChatModel(endpoint.model, provider=provider)


def _drop_environment_headers(client: "AsyncAnthropic | AsyncOpenAI") -> None:
    """Drop the headers from `*_CUSTOM_HEADERS`, which may hold credentials that are meant for the SDK's own vendor.

    Neither SDK has a public way to do this. The attribute is read rather than assigned, so that if an SDK renames it,
    the model fails to be set up and nothing is sent.
    """
    cast("dict[str, str]", client._custom_headers).clear()
