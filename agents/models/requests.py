"""Converts our turns to pydantic-ai's messages, from stored fields alone, so that a restart changes no byte."""

import re
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import AbstractNativeTool, CodeExecutionTool, WebSearchTool
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from ...state.common.text import clean
from .info import ModelInfo
from .messages import Attachment, Prefix, Reply, ToolCall, ToolResult, Turn
from .provider_parts import restore

# Providers refuse a turn with nothing in it.
_EMPTY_PLACEHOLDER = "(nothing)"
_UNFIT_FOR_NAME = re.compile(r"[^A-Za-z0-9_-]")
_STRICT_KEYWORDS = {"type", "title", "description", "enum", "items", "properties", "required", "additionalProperties"}
_MAX_STRICT_TOOLS = 20


def to_parameters(prefix: Prefix, strict: bool, capped_search: bool) -> ModelRequestParameters:
    tools, strict_left = [], _MAX_STRICT_TOOLS if strict else 0
    for tool in prefix.tools:
        is_strict = strict_left > 0 and _allows_strict(tool["parameters"])
        strict_left -= is_strict
        tools.append(
            ToolDefinition(
                name=tool["name"],
                description=clean(tool["description"]),
                parameters_json_schema=tool["parameters"],
                strict=is_strict,
            )
        )
    hosted: dict[str, AbstractNativeTool] = {
        "web_search": WebSearchTool(max_uses=prefix.hosted.uses if capped_search else None),
        "code_execution": CodeExecutionTool(),
    }
    return ModelRequestParameters(
        function_tools=tools,
        native_tools=[hosted[name] for name in prefix.hosted.names],
        instruction_parts=[ai.InstructionPart(content=clean(prefix.system))] if prefix.system.strip() else [],
    )


def _allows_strict(schema: Any) -> bool:
    """Whether strict mode, which requires every property and drops most keywords, leaves the meaning as it is."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if schema.get("type") == "array":
        return _allows_strict(schema.get("items"))
    if schema.get("type") != "object":
        return schema.get("type") in ("string", "integer", "number", "boolean")
    properties = schema.get("properties")
    if not properties or schema.get("additionalProperties", False) is not False:
        return False
    return set(schema.get("required", ())) == properties.keys() and all(map(_allows_strict, properties.values()))


def to_messages(turns: list[Turn], info: ModelInfo) -> list[ai.ModelMessage]:
    converted: list[ai.ModelMessage] = []
    for turn in turns:
        # A fallback model may take other attachments.
        if turn.converted is None or turn.converted[0] is not info:
            turn.converted = (info, _to_message(turn, info))
        message = turn.converted[1]
        if converted and isinstance(message, ai.ModelRequest) and isinstance(last := converted[-1], ai.ModelRequest):
            # Some providers want all the results of a reply in one message.
            converted[-1] = ai.ModelRequest([*last.parts, *message.parts])
        else:
            converted.append(message)
    return converted


def _to_message(turn: Turn, info: ModelInfo) -> ai.ModelMessage:
    if isinstance(turn, Reply):
        text = clean(turn.text) if turn.text.strip() else "" if turn.calls else _EMPTY_PLACEHOLDER
        return restore(turn.native, text, [_to_call_part(call) for call in turn.calls])
    text = clean(turn.text) if turn.text.strip() else _EMPTY_PLACEHOLDER
    parts = [text, *(_attachment_content(attachment, info) for attachment in turn.attachments)]
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    files = [part for part in parts if not isinstance(part, str)]
    if isinstance(turn, ToolResult):
        outcome, content = "failed" if turn.error else "success", [text, *files] if files else text
        return ai.ModelRequest([ai.ToolReturnPart(_safe_name(turn.call), content, turn.call.id, outcome=outcome)])
    content = parts if files else text
    return ai.ModelRequest([ai.UserPromptPart(content)])


def _attachment_content(attachment: Attachment, info: ModelInfo) -> ai.UserContent:
    if reason := info.why_not_attached(attachment):
        return clean(f"[The file {attachment.name!r} ({attachment.media_type[:60]}) is not shown: {reason}.]")
    return ai.BinaryContent(attachment.content, media_type=attachment.media_type)


def _safe_name(call: ToolCall) -> str:
    return _UNFIT_FOR_NAME.sub("_", call.name[:64]) or "unnamed"


def _to_call_part(call: ToolCall) -> ai.ToolCallPart:
    try:
        arguments = from_json(call.arguments or "{}", allow_inf_nan=False)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"INVALID_JSON": call.arguments}
    return ai.ToolCallPart(_safe_name(call), arguments, call.id)
