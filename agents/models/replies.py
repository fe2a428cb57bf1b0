"""Converts pydantic-ai's response to a `Reply` that can be stored, priced and sent back."""

import json
from dataclasses import replace

from pydantic_ai import messages as ai

from ...state.common.text import clean, clean_json
from ...state.queue.ledger import NANOS_PER_USD
from ...state.types import StopReason
from .info import CODE_EXECUTION_FEE, ModelInfo
from .messages import ModelFaultError, Prefix, Reply, ToolCall, Usage
from .prices import FixedPrices
from .provider_parts import extract
from .reasoning import split_reasoning
from .stop_reasons import stop_reason
from .text_calls import holds_call

_CALL_IN_TEXT = "The call was written in the text."


def to_reply(response: ai.ModelResponse, info: ModelInfo, prefix: Prefix, max_tokens: int) -> Reply:
    usage = _usage(response, info)
    try:
        stop = stop_reason(response, max_tokens)
    except ModelFaultError as fault:
        fault.usage = usage
        raise
    _separate_reasoning(response)
    reply = Reply(clean(_text(response)), _calls(response), stop, usage, extract(response))
    if stop == StopReason.REFUSED:
        reply.text = reply.text or clean(str((response.provider_details or {}).get("refusal") or ""))
    elif stop == StopReason.COMPLETE:
        if not reply.calls and not reply.text.strip():
            reply.stop = StopReason.EMPTY
        elif prefix.tools and _left_call_in_text(reply, prefix):
            reply.stop, reply.problem = StopReason.MALFORMED, _CALL_IN_TEXT
        elif prefix.tools and not reply.calls and response.finish_reason == "tool_call":
            reply.stop = StopReason.MALFORMED  # The server could not parse the call, and dropped it.
    return reply


def _left_call_in_text(reply: Reply, prefix: Prefix) -> bool:
    """Only a reply that would end the run is searched. After any other, the model sees which calls were run."""
    if not reply.text or any(call.name != "finish" for call in reply.calls):
        return False
    unused = {tool["name"] for tool in prefix.tools} - {call.name for call in reply.calls}
    return holds_call(reply.text, unused, only_of_these=bool(reply.calls))


def _text(response: ai.ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))


def _separate_reasoning(response: ai.ModelResponse) -> None:
    """Move reasoning from the start of the text into a part of its own."""
    reasoning, to_remove = split_reasoning(_text(response))
    parts: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if to_remove and isinstance(part, ai.TextPart):
            if reasoning:
                parts.append(ai.ThinkingPart(reasoning, id="content", provider_name=response.provider_name))
            part, to_remove = replace(part, content=part.content[to_remove:]), max(to_remove - len(part.content), 0)
            reasoning = ""
        parts.append(part)
    response.parts = parts


def _calls(response: ai.ModelResponse) -> list[ToolCall]:
    calls: dict[str, ToolCall] = {}
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            call_id = clean(part.tool_call_id).strip()
            while not call_id or call_id in calls:
                call_id = f"{call_id or 'call'}_{len(calls)}"
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
            calls[call_id] = ToolCall(call_id, clean(part.tool_name), clean_json(arguments.strip() or "{}"))
    return list(calls.values())


def _usage(response: ai.ModelResponse, info: ModelInfo) -> Usage | None:
    usage = response.usage
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    # No prompt is empty, so zero stands for a count that is missing.
    if not usage.input_tokens or min(counts) < 0:
        return None
    if usage.cost is not None and not isinstance(info.prices, FixedPrices):
        return Usage(*counts, nanos=max(round(usage.cost * NANOS_PER_USD), 0))
    if info.prices is None:
        return Usage(*counts)
    ran_code = any(isinstance(p, ai.NativeToolCallPart) and p.tool_name == "code_execution" for p in response.parts)
    return Usage(*counts, nanos=info.prices.cost(usage) + ran_code * CODE_EXECUTION_FEE)
