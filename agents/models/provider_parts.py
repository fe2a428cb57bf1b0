"""`Reply.native`: what a provider needs back, such as signed reasoning, without a second copy of text and calls."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import messages as ai

from ...state.common.text import clean

_MARKS = ("id", "provider_name", "provider_details")
# The details of a whole response that pydantic-ai reads when it sends the next request.
_DETAILS = ("container_id", "input_transformations")


@cache
def _parts() -> TypeAdapter[ai.ModelResponsePart]:
    return TypeAdapter(ai.ModelResponsePart, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def extract(response: ai.ModelResponse) -> dict[str, Any] | None:
    if all(isinstance(part, ai.TextPart | ai.ToolCallPart) and not part.provider_details for part in response.parts):
        return None
    native = {"provider": response.provider_name, "parts": [_outline(part) for part in response.parts]}
    details = {key: value for key, value in (response.provider_details or {}).items() if key in _DETAILS}
    return native | {"details": details} if details else native


def _outline(part: ai.ModelResponsePart) -> dict[str, Any]:
    if isinstance(part, ai.TextPart | ai.ToolCallPart):
        marks = {mark: value for mark in _MARKS if (value := getattr(part, mark))}
        return marks | ({"length": len(part.content)} if isinstance(part, ai.TextPart) else {"call": True})
    if isinstance(part, ai.ThinkingPart):
        part = replace(part, content=clean(part.content))
    whole = _parts().dump_python(part, mode="json", exclude={"timestamp"})
    return {key: value for key, value in whole.items() if value is not None}


def restore(native: dict[str, Any] | None, text: str, calls: list[ai.ToolCallPart]) -> ai.ModelResponse:
    """Put text and calls back in their places. Redaction may have changed the text's length since."""
    native = native or {}
    outlines = native.get("parts", [])
    parts: list[ai.ModelResponsePart] = []
    texts_left = sum("length" in outline for outline in outlines)
    for outline in outlines:
        marks = {mark: outline.get(mark) for mark in _MARKS}
        if "length" in outline:
            texts_left -= 1
            end = outline["length"] if texts_left else len(text)
            if text[:end].strip():
                parts.append(ai.TextPart(text[:end], **marks))
                text = text[end:]
        elif "call" not in outline:
            parts.append(_parts().validate_python(outline))
        elif calls:
            parts.append(replace(calls.pop(0), **marks))
    if text.strip():
        parts.append(ai.TextPart(text))
    return ai.ModelResponse(
        [*parts, *calls], provider_name=native.get("provider"), provider_details=native.get("details")
    )
