"""Chat Completions on a compatible server, without the work that the libraries repeat at every call.

The SDK walks every message to transform it, then passes it through httpx. A plain request needs neither, so
it goes straight to aiohttp. Streams, and anything that needs a proxy, still go through the SDK.
"""

import json
from functools import cached_property
from typing import Any

import aiohttp
import httpx2
from openai import APIConnectionError, APIStatusError, AsyncOpenAI, NotGiven, Omit
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.types.chat import ChatCompletion
from pydantic import ValidationError
from pydantic_ai.exceptions import ModelInvalidResponseError
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_core import to_json
from yarl import URL

from ...state.common.text import clean_json
from .errors import error_in_body
from .http import Pools, replayed_response


class ChatModel(OpenAIChatModel):
    def fit_schemas(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        """Fit the tools' schemas to the model. The caller does this once and keeps the result."""
        return super().customize_request_parameters(parameters)

    def customize_request_parameters(self, model_request_parameters: ModelRequestParameters) -> ModelRequestParameters:
        return model_request_parameters

    def validate_completion(self, response: ChatCompletion) -> Any:
        return response if isinstance(response, _ValidCompletion) else super().validate_completion(response)


class DirectClient(AsyncOpenAI):
    """An OpenAI client that sends chat requests straight through aiohttp, unless they stream."""

    pools: Pools

    @cached_property
    def chat(self) -> AsyncChat:  # pyright: ignore[reportIncompatibleMethodOverride]
        chat: Any = AsyncChat(self)
        chat.completions = _Completions(self)
        return chat


class _ValidCompletion(ChatCompletion):
    """A completion that has been validated already, so pydantic-ai need not do it again."""


class _Completions(AsyncCompletions):
    def __init__(self, client: DirectClient) -> None:
        super().__init__(client)
        self._pools = client.pools
        self._url = URL(f"{client.base_url}chat/completions")
        self._headers = {"Content-Type": "application/json", "Accept": "application/json", **client.auth_headers}

    async def create(self, **fields: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if fields["stream"]:
            return await super().create(**fields)
        if replayed := replayed_response():
            return _completion(replayed.text, fields["model"])
        body = {key: value for key, value in fields.items() if type(value) not in (Omit, NotGiven)}
        headers = self._headers | body.pop("extra_headers")
        body |= body.pop("extra_body") or {}
        session = self._pools.session()
        try:
            async with session.post(self._url, data=to_json(body), headers=headers, allow_redirects=False) as response:
                content = await response.read()
        except aiohttp.ClientError as error:
            raise APIConnectionError(request=self._request()) from error
        if response.status >= 300:
            # The content is already decompressed.
            raw = [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]
            raise _status_error(httpx2.Response(response.status, headers=raw, content=content, request=self._request()))
        return _completion(content.decode(errors="replace"), body["model"])

    def _request(self) -> httpx2.Request:
        return httpx2.Request("POST", str(self._url))


def _completion(text: str, model: str) -> ChatCompletion:
    try:
        body = json.loads(clean_json(text))
    except ValueError:
        body = None
    if error := error_in_body(body, model):
        raise error
    if not isinstance(body, dict):
        raise ModelInvalidResponseError(model, "the reply is no JSON object", body=text)
    reply = {"id": "", "created": 0, "model": model} | body | {"object": "chat.completion"}
    try:
        return _ValidCompletion.model_validate(reply)
    except ValidationError:
        # pydantic-ai forgives more than the SDK's types do.
        return ChatCompletion.model_construct(**_repair(reply))


def _status_error(response: httpx2.Response) -> APIStatusError:
    """Return the error that the SDK raises for this response, with the same status, headers and body."""
    try:
        body = json.loads(response.text)
    except (ValueError, RecursionError):
        body = response.text.strip()
    if isinstance(body, dict):
        body = body.get("error", body)
    detail = body.get("message") if isinstance(body, dict) else None
    message = f"Error code: {response.status_code}" + (f" - {detail}" if detail and isinstance(detail, str) else "")
    return APIStatusError(message, response=response, body=body)


def _repair(reply: dict[str, Any]) -> dict[str, Any]:
    """Fill in what lax servers leave out."""
    usage = reply.get("usage") or {}
    has_counts = all(isinstance(usage.get(key), int) for key in ("prompt_tokens", "completion_tokens"))
    reply["usage"] = usage | {"total_tokens": usage.get("total_tokens") or 0} if has_counts else None
    for index, choice in enumerate(reply.get("choices") or []):
        choice["index"], choice["finish_reason"] = index, choice.get("finish_reason") or None
        choice["message"]["role"] = "assistant"
        for call in choice["message"].get("tool_calls") or []:
            function = call["function"]
            call["id"], function["name"] = str(call.get("id") or ""), function.get("name") or ""
            if not isinstance(function.get("arguments"), str):
                function["arguments"] = json.dumps(function.get("arguments") or {})
    return reply
