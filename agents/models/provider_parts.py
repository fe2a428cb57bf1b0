"""Stores and restores `Reply.native`: the parts of a response that a provider needs back, such as signed reasoning."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import messages as ai

from ...state.common.text import clean

_METADATA_FIELDS = ("id", "provider_name", "provider_details")
# The details of a whole response that pydantic-ai reads when it sends the next request.
_DETAILS = ("container_id", "input_transformations")


@cache
def _part_adapter() -> TypeAdapter[ai.ModelResponsePart]:
    return TypeAdapter(ai.ModelResponsePart, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def extract(response: ai.ModelResponse) -> dict[str, Any] | None:
    """Return the value for `Reply.native`, or None if the text and the tool calls are all there is."""
    if all(isinstance(part, ai.TextPart | ai.ToolCallPart) and not part.provider_details for part in response.parts):
        return None
    native = {"provider": response.provider_name, "parts": [_outline(part) for part in response.parts]}
    details = {key: value for key, value in (response.provider_details or {}).items() if key in _DETAILS}
    return native | {"details": details} if details else native


def _outline(part: ai.ModelResponsePart) -> dict[str, Any]:
    """Return the part as JSON. Text and tool calls are stored in the reply, so they leave only a placeholder."""
    if isinstance(part, ai.TextPart | ai.ToolCallPart):
        metadata = {name: value for name in _METADATA_FIELDS if (value := getattr(part, name))}
        return metadata | ({"length": len(part.content)} if isinstance(part, ai.TextPart) else {"call": True})
    if isinstance(part, ai.ThinkingPart):
        part = replace(part, content=clean(part.content))
    dumped = _part_adapter().dump_python(part, mode="json", exclude={"timestamp"})
    return {key: value for key, value in dumped.items() if value is not None}


def restore(native: dict[str, Any] | None, text: str, calls: list[ai.ToolCallPart]) -> ai.ModelResponse:
    """Rebuild a response, with text and calls in their places. Redaction may have changed the text's length."""
    native = native or {}
    outlines = native.get("parts", [])
    parts: list[ai.ModelResponsePart] = []
    texts_left = sum("length" in outline for outline in outlines)
    for outline in outlines:
        metadata = {name: outline.get(name) for name in _METADATA_FIELDS}
        if "length" in outline:
            texts_left -= 1
            end = outline["length"] if texts_left else len(text)
            if text[:end].strip():
                parts.append(ai.TextPart(text[:end], **metadata))
                text = text[end:]
        elif "call" not in outline:
            # What is None is not stored, but a hosted tool's result must have its content.
            parts.append(_part_adapter().validate_python({"content": None} | outline))
        elif calls:
            parts.append(replace(calls.pop(0), **metadata))
    if text.strip():
        parts.append(ai.TextPart(text))
    return ai.ModelResponse(
        [*parts, *calls], provider_name=native.get("provider"), provider_details=native.get("details")
    )
