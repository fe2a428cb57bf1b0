"""The connection to one model at one endpoint. Importing this module loads pydantic-ai."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from genai_prices.data_snapshot import get_snapshot
from pydantic_ai import direct
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from ...state.common.formatting import spell_duration
from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.types import FaultKind
from . import errors, replies, requests, settings
from .factory import build_model
from .http import Pools
from .info import ModelInfo
from .messages import ModelFaultError, Prefix, Reply, Turn
from .providers import Endpoint


class ModelConnection:
    def __init__(self, name: str, endpoint: Endpoint, pools: Pools) -> None:
        self.endpoint = endpoint
        self._name = name
        self._model = build_model(endpoint, pools)
        self._max_tokens_keys = settings.max_tokens_keys(endpoint)
        # pydantic-ai would load this at the first reply, on the event loop.
        get_snapshot()

    async def ask(
        self,
        info: ModelInfo,
        secrets: Secrets,
        prefix: Prefix,
        turns: list[Turn],
        max_tokens: int,
        on_text: Callable[[str], None] | None,
    ) -> Reply:
        try:
            parameters, composed, timeout = self._cached_conversion(prefix, info)
            messages = requests.to_messages(turns, info)
        except Exception as error:
            raise errors.classify(ModelFaultError(FaultKind.REJECTED, str(error)), self._name, secrets) from error
        model_settings = cast(ModelSettings, settings.with_max_tokens(composed, max_tokens, self._max_tokens_keys))
        try:
            async with asyncio.timeout(timeout):
                response = await self._request(messages, model_settings, parameters, on_text)
            return replies.to_reply(response, info)
        except TimeoutError:
            message = f"{self._name}: no reply within {spell_duration(timeout)}"
            raise ModelFaultError(FaultKind.TRANSIENT, message, billed=True) from None
        except Exception as error:
            raise errors.classify(error, self._name, secrets) from error

    def _cached_conversion(
        self, prefix: Prefix, info: ModelInfo
    ) -> tuple[ModelRequestParameters, dict[str, Any], float]:
        """Return the result of `_convert`, which is cached on the prefix until the connection or the model changes."""
        prefix.converted = prefix.converted or {}
        cached = prefix.converted.get(self._name)
        if cached is None or cached[0] is not self or cached[1] is not info:
            cached = prefix.converted[self._name] = (self, info, self._convert(prefix, info))
        return cached[2]

    def _convert(self, prefix: Prefix, info: ModelInfo) -> tuple[ModelRequestParameters, dict[str, Any], float]:
        """Return the request parameters, the model settings and the timeout for calls with this prefix."""
        if problem := settings.settings_problem(prefix.settings, info):
            raise ValueError(problem)
        sdk = self.endpoint.sdk
        strict = sdk == "openai" or (sdk == "anthropic" and self._model.profile.get("supports_json_schema_output"))
        parameters = requests.to_parameters(prefix, bool(strict) and not info.small, capped_search=sdk == "anthropic")
        if fit_schemas := getattr(self._model, "fit_schemas", None):
            parameters = fit_schemas(parameters)
        is_responses_api = "Responses" in type(self._model).__name__
        composed = settings.compose(info, prefix.settings, is_responses_api, prefix.hosted)
        if not prefix.tools:
            composed.pop("tool_choice", None)
        return parameters, composed, composed.pop("timeout", info.timeout)

    async def _request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings,
        parameters: ModelRequestParameters,
        on_text: Callable[[str], None] | None,
    ) -> ai.ModelResponse:
        options: dict[str, Any] = {
            "model_settings": model_settings,
            "model_request_parameters": parameters,
            "instrument": False,
        }
        if on_text is None:
            return await direct.model_request(self._model, messages, **options)
        async with direct.model_request_stream(self._model, messages, **options) as stream:
            async for event in stream:
                match event:
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=text))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                    ) if text:
                        on_text(clean(text))
            response = stream.get()
        details = response.provider_details or {}
        # pydantic-ai mistakes a Chat Completions stream that breaks off for a complete reply.
        if not (details.get("finish_reason") or details.get("refusal") or response.usage.output_tokens):
            response.state = "incomplete"
        return response
