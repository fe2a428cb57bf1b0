"""Converts our turns to pydantic-ai's messages, from stored fields alone, so that a restart changes no byte."""

import re
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import AbstractNativeTool, CodeExecutionTool, WebSearchTool
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from ...state.common.text import clean
from ...state.types import StopReason
from .dialects import Dialect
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


def to_messages(turns: list[Turn], info: ModelInfo, dialect: Dialect) -> list[ai.ModelMessage]:
    converted: list[ai.ModelMessage] = []
    # Some servers number the calls of each reply afresh, and others refuse an id that a conversation has twice.
    taken: set[str] = set()
    ids: dict[str, str] = {}
    for turn in turns:
        if is_reply := type(turn) is Reply:
            ids = {}
            for call in turn.calls:
                ids[call.id] = dialect.unique_id(call.id, taken)
        # A fallback model may take other attachments and other ids.
        cached = turn.converted
        if cached is None or cached[0] is not info or cached[1] is not dialect or cached[2] != ids:
            cached = turn.converted = (info, dialect, ids, _to_message(turn, info, dialect, ids))
        message = cached[3]
        if not is_reply and converted and type(last := converted[-1]) is ai.ModelRequest:
            # Some providers want all the results of a reply in one message, and all want them before anything else.
            parts = sorted([*last.parts, *message.parts], key=lambda part: not isinstance(part, ai.ToolReturnPart))
            converted[-1] = ai.ModelRequest(parts)
        elif message.parts:
            converted.append(message)
    return converted


def _to_response(reply: Reply, dialect: Dialect, ids: dict[str, str]) -> ai.ModelResponse:
    is_paused = reply.stop == StopReason.PAUSED
    text = clean(reply.text) if reply.text.strip() else ""
    if not text and not reply.calls and dialect.protocol in ("chat", "mistral"):
        text = _EMPTY_PLACEHOLDER  # Many chat templates demand that the roles take turns.
    response = restore(reply.native, text, [_to_call_part(call, ids[call.id]) for call in reply.calls])
    parts = list(response.parts)
    # Reasoning is valid only before what it led to, and a reply that was cut off may have nothing there.
    while parts and isinstance(parts[-1], ai.ThinkingPart) and not dialect.is_chat:
        parts.pop()
    if is_paused and dialect.protocol == "anthropic":
        response.state = "suspended"
        if parts and isinstance(last := parts[-1], ai.TextPart):  # A request must not end in white space.
            parts[-1] = replace(last, content=last.content.rstrip())
    response.parts = parts
    return response


def _to_message(turn: Turn, info: ModelInfo, dialect: Dialect, ids: dict[str, str]) -> ai.ModelMessage:
    if isinstance(turn, Reply):
        return _to_response(turn, dialect, ids)
    text = clean(turn.text) if turn.text.strip() else _EMPTY_PLACEHOLDER
    parts = [text, *(_attachment_content(attachment, info) for attachment in turn.attachments)]
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    files = [part for part in parts if not isinstance(part, str)]
    if isinstance(turn, ToolResult):
        # Where the protocol has no flag for a failure, pydantic-ai would escape the text into one line of JSON.
        is_flagged = turn.error and dialect.protocol in ("anthropic", "google")
        text = f"Error: {text}" if turn.error and not is_flagged else text
        outcome, call_id = "failed" if is_flagged else "success", ids[turn.call.id]
        result = ai.ToolReturnPart(_safe_name(turn.call), text, call_id, outcome=outcome)
        if files and dialect.is_chat:  # A result holds only text there, and pydantic-ai would escape ours as JSON.
            return ai.ModelRequest([result, ai.UserPromptPart([f"The files in the result of {call_id}:", *files])])
        result.content = [text, *files] if files else text
        return ai.ModelRequest([result])
    content = parts if files else text
    return ai.ModelRequest([ai.UserPromptPart(content)])


def _attachment_content(attachment: Attachment, info: ModelInfo) -> ai.UserContent:
    if reason := info.why_not_attached(attachment):
        return clean(f"[The file {attachment.name!r} ({attachment.media_type[:60]}) is not shown: {reason}.]")
    return ai.BinaryContent(attachment.content, media_type=attachment.media_type)


def _safe_name(call: ToolCall) -> str:
    return _UNFIT_FOR_NAME.sub("_", call.name[:64]) or "unnamed"


def _to_call_part(call: ToolCall, call_id: str) -> ai.ToolCallPart:
    try:
        arguments = from_json(call.arguments or "{}", allow_inf_nan=False)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"INVALID_JSON": call.arguments}
    return ai.ToolCallPart(_safe_name(call), arguments, call_id)
