"""The connection to one model at one endpoint. Importing this module loads pydantic-ai."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from genai_prices.data_snapshot import get_snapshot
from pydantic_ai import direct
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from ...state.common.formatting import spell_duration
from ...state.common.secrets import Secrets
from ...state.common.text import clean, encode
from ...state.types import FaultKind, StopReason
from . import errors, replies, requests, settings, wording
from .dialects import Dialect, dialect_of
from .factory import build_model
from .http import Exchange, Pools, recording
from .info import ModelInfo
from .messages import ModelFaultError, Prefix, Reply, Turn
from .providers import Endpoint
from .reasoning import without_reasoning
from .thinking_budget import fit_thinking
from .tool_data import transformable

_MAX_BYTES_PER_TOKEN = 5
_MAX_RESENDS = 3
_COUNT_TIMEOUT = 20


@dataclass(frozen=True, slots=True)
class _Route:
    """How requests reach the model. It changes when the server refuses one and says what it would take."""

    model: Model
    dialect: Dialect
    max_tokens_keys: tuple[str, ...]
    max_output: int | None = None
    can_stream: bool = True


class _Prepared(NamedTuple):
    parameters: ModelRequestParameters
    settings: dict[str, Any]
    timeout: float


class ModelConnection:
    def __init__(self, name: str, endpoint: Endpoint, pools: Pools) -> None:
        self.endpoint = endpoint
        self._name = name
        self._pools = pools
        self._route = self._build_route(responses_api=False)
        self._prefers_stream: bool | None = None
        """After a call that timed out or a stream that broke, this makes the next call try the other way."""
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
        resends = 0
        while True:
            route = self._route
            try:
                limit = min(max_tokens, route.max_output or max_tokens)
                return await self._ask(route, info, prefix, turns, limit, on_text)
            except Exception as error:
                if reply := errors.failed_generation(error, secrets):
                    return reply
                size = len(prefix.system) + sum(len(turn.text) for turn in turns)
                fault = errors.classify(error, self._name, secrets, size // _MAX_BYTES_PER_TOKEN)
                # A refusal costs nothing, so the reservation still covers the request that takes its place.
                may_resend = fault.kind == FaultKind.REJECTED and resends < _MAX_RESENDS
                if not (may_resend and (better := self._better_route(route, error, max_tokens))):
                    raise fault from error
                self._route, resends = better, resends + 1

    async def count_tokens(self, info: ModelInfo, prefix: Prefix, turns: list[Turn]) -> int | None:
        """Return the provider's count of the prompt's tokens, or None if it gives none."""
        route = self._route
        try:
            prepared = self._cached_preparation(route, prefix, info)
            messages = requests.to_messages(turns, info, route.dialect)
            async with asyncio.timeout(_COUNT_TIMEOUT):
                usage = await route.model.count_tokens(
                    messages, cast(ModelSettings, prepared.settings), prepared.parameters
                )
        except Exception:  # Gateways often lack the endpoint. The call itself will show any real fault.
            return None
        if not usage.input_tokens or usage.input_tokens < 0:
            return None
        # Google counts only the messages. No token of the rest is shorter than a byte.
        uncounted = len((prefix.system + encode(prefix.tools)).encode()) if route.dialect.protocol == "google" else 0
        return usage.input_tokens + uncounted

    def _build_route(self, *, responses_api: bool) -> _Route:
        model = build_model(self.endpoint, self._pools, responses_api=responses_api)
        dialect = dialect_of(self.endpoint, model)
        return _Route(model, dialect, settings.max_tokens_keys(self.endpoint) if dialect.is_chat else ())

    def _better_route(self, route: _Route, error: Exception, max_tokens: int) -> _Route | None:
        """Return the route that a refusal asks for, if it asks for one."""
        refusal = str(error) if isinstance(error, ModelAPIError) else ""
        if route.dialect.is_chat and wording.NEEDS_RESPONSES_API.search(refusal):
            return self._build_route(responses_api=True)
        if route.can_stream and wording.CANNOT_STREAM.search(refusal):
            return replace(route, can_stream=False)
        if route.dialect.takes_strict and wording.REFUSES_STRICT.search(refusal):
            return replace(route, dialect=replace(route.dialect, takes_strict=False))
        unknown = wording.UNKNOWN_LIMIT_KEY.search(refusal)
        if unknown and len(route.max_tokens_keys) > 1:
            return replace(route, max_tokens_keys=tuple(key for key in route.max_tokens_keys if key != unknown[1]))
        most = wording.MAX_OUTPUT.search(refusal)
        if most and int(most[1]) < min(max_tokens, route.max_output or max_tokens):
            return replace(route, max_output=int(most[1]))
        return None

    async def _ask(
        self,
        route: _Route,
        info: ModelInfo,
        prefix: Prefix,
        turns: list[Turn],
        max_tokens: int,
        on_text: Callable[[str], None] | None,
    ) -> Reply:
        try:
            prepared = self._cached_preparation(route, prefix, info)
            messages = requests.to_messages(turns, info, route.dialect)
            fitted = fit_thinking(prepared.settings, max_tokens, route.dialect)
        except Exception as error:
            raise ModelFaultError(FaultKind.REJECTED, str(error)) from error
        prepared = prepared._replace(settings=settings.with_max_tokens(fitted, max_tokens, route.max_tokens_keys))
        streams = self._prefers_stream
        if streams is None:
            streams = route.dialect.needs_stream(max_tokens, prepared.timeout)
        streams, began = route.can_stream and (streams or on_text is not None), time.monotonic()
        with recording() as exchange:
            try:
                async with asyncio.timeout(prepared.timeout) as deadline:
                    if streams:
                        response = await _stream(route.model, messages, prepared, exchange, deadline, on_text)
                    else:
                        response = await _request(route.model, messages, prepared)
                if response.state == "incomplete" and streams:
                    self._prefers_stream = False
                reply = replies.to_reply(response, info, prefix, max_tokens)
            except TimeoutError:
                self._prefers_stream = True
                message = f"no reply within {spell_duration(prepared.timeout)}"
                raise ModelFaultError(FaultKind.TRANSIENT, message, billed=True) from None
            except Exception as error:
                raise errors.error_in_body(exchange.json(), info.model) or error  # noqa: B904
            # The libraries overlook most errors inside a 200, and give an empty reply for them.
            if reply.stop != StopReason.COMPLETE and (hidden := errors.error_in_body(exchange.json(), info.model)):
                raise hidden
        self._prefers_stream = True if time.monotonic() - began > prepared.timeout else None
        return reply

    def _cached_preparation(self, route: _Route, prefix: Prefix, info: ModelInfo) -> _Prepared:
        """Return the result of `_prepare`, which is cached on the prefix until the route or the model changes."""
        prefix.converted = prefix.converted or {}
        cached = prefix.converted.get(self._name)
        if cached is None or cached[0] is not route or cached[1] is not info:
            cached = prefix.converted[self._name] = (route, info, _prepare(route, prefix, info))
        return cached[2]


def _prepare(route: _Route, prefix: Prefix, info: ModelInfo) -> _Prepared:
    if problem := settings.settings_problem(prefix.settings, info):
        raise ValueError(problem)
    dialect, strict = route.dialect, route.dialect.takes_strict and not info.small
    parameters = requests.to_parameters(prefix, strict, capped_search=dialect.protocol == "anthropic")
    transformer = route.model.profile.get("json_schema_transformer")
    for tool in parameters.function_tools:
        tool.parameters_json_schema = transformable(tool.parameters_json_schema, transformer)
    if fit_schemas := getattr(route.model, "fit_schemas", None):
        parameters = fit_schemas(parameters)
    composed = settings.compose(info, prefix.settings, dialect.protocol == "responses", prefix.hosted)
    if not prefix.tools:
        composed.pop("tool_choice", None)
    return _Prepared(parameters, composed, composed.pop("timeout", info.timeout))


def _options(prepared: _Prepared) -> dict[str, Any]:
    model_settings = cast(ModelSettings, prepared.settings)
    return {"model_settings": model_settings, "model_request_parameters": prepared.parameters, "instrument": False}


async def _request(model: Model, messages: list[ai.ModelMessage], prepared: _Prepared) -> ai.ModelResponse:
    return await direct.model_request(model, messages, **_options(prepared))


async def _stream(
    model: Model,
    messages: list[ai.ModelMessage],
    prepared: _Prepared,
    exchange: Exchange,
    deadline: asyncio.Timeout,
    on_text: Callable[[str], None] | None,
) -> ai.ModelResponse:
    """The timeout of a stream starts anew with each piece that arrives."""
    loop, hear = asyncio.get_running_loop(), on_text and without_reasoning(on_text)
    exchange.expects_stream, counted = True, 0
    try:
        async with direct.model_request_stream(model, messages, **_options(prepared)) as stream:
            async for event in stream:
                deadline.reschedule(loop.time() + prepared.timeout)
                if isinstance(event, ai.PartStartEvent | ai.PartDeltaEvent):
                    counted = stream.usage.output_tokens
                match event:
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=text))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                    ) if text and hear:
                        hear(clean(text))
            response = stream.get()
    except Exception:
        if not exchange.replays:
            raise
        return await _request(model, messages, prepared)
    details = response.provider_details or {}
    # pydantic-ai mistakes a Chat Completions stream that breaks off for a complete reply. A whole one ends with a
    # reason or, on servers that give none, with a count of tokens after its last piece.
    has_reason = any(map(details.get, ("finish_reason", "refusal", "block_reason")))
    if not has_reason and response.usage.output_tokens <= counted:
        response.state = "incomplete"
    return response
