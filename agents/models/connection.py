"""One model at one endpoint. This module, and what it imports, loads pydantic-ai."""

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
        self._spellings = settings.limit_spellings(endpoint)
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
            parameters, composed, timeout = self._converted(prefix, info)
            messages = requests.messages(turns, info)
        except Exception as error:
            raise errors.classify(ModelFaultError(FaultKind.REJECTED, str(error)), self._name, secrets) from error
        limited = cast(ModelSettings, settings.limited(composed, max_tokens, self._spellings))
        try:
            async with asyncio.timeout(timeout):
                response = await self._request(messages, limited, parameters, on_text)
            return replies.read(response, info)
        except TimeoutError:
            message = f"{self._name}: no reply within {spell_duration(timeout)}"
            raise ModelFaultError(FaultKind.TRANSIENT, message, billed=True) from None
        except Exception as error:
            raise errors.classify(error, self._name, secrets) from error

    def _converted(self, prefix: Prefix, info: ModelInfo) -> tuple[ModelRequestParameters, dict[str, Any], float]:
        prefix.converted = prefix.converted or {}
        known = prefix.converted.get(self._name)
        if known is None or known[0] is not self or known[1] is not info:
            known = prefix.converted[self._name] = (self, info, self._convert(prefix, info))
        return known[2]

    def _convert(self, prefix: Prefix, info: ModelInfo) -> tuple[ModelRequestParameters, dict[str, Any], float]:
        if problem := settings.settings_problem(prefix.settings, info):
            raise ValueError(problem)
        sdk = self.endpoint.sdk
        strict = sdk == "openai" or (sdk == "anthropic" and self._model.profile.get("supports_json_schema_output"))
        parameters = requests.parameters(prefix, bool(strict) and not info.small, capped_search=sdk == "anthropic")
        if shape := getattr(self._model, "shape", None):
            parameters = shape(parameters)
        responses = "Responses" in type(self._model).__name__
        composed = settings.compose(info, prefix.settings, responses, bool(prefix.hosted))
        if not prefix.tools:
            composed.pop("tool_choice", None)
        return parameters, composed, composed.pop("timeout", info.timeout)

    async def _request(
        self,
        messages: list[ai.ModelMessage],
        limited: ModelSettings,
        parameters: ModelRequestParameters,
        on_text: Callable[[str], None] | None,
    ) -> ai.ModelResponse:
        options: dict[str, Any] = {
            "model_settings": limited,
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
        # pydantic-ai takes a Chat Completions stream that just ends for a whole reply.
        if not (details.get("finish_reason") or details.get("refusal") or response.usage.output_tokens):
            response.state = "incomplete"
        return response
