"""Converts pydantic-ai's response to a `Reply` that can be stored, priced and sent back."""

import json
import re

from pydantic_ai import messages as ai

from ...state.common.text import clean
from ...state.queue.ledger import NANOS_PER_USD
from ...state.types import FaultKind, StopReason
from .info import CODE_EXECUTION_FEE, ModelInfo
from .messages import ModelFaultError, Reply, ToolCall, Usage
from .prices import FixedPrices
from .provider_parts import extract

# The group matches what is kept: an escaped backslash or a surrogate pair. The rest matches NUL or half a pair.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\u0000|\\ud[89a-f]\w\w", re.IGNORECASE)


def clean_json(text: str) -> str:
    """Replace NUL and lone surrogates in JSON text, where they may also appear as escapes."""
    return _ESCAPE.sub(lambda found: found[1] or r"\ufffd", clean(text)) if "\\u" in text else clean(text)


def to_reply(response: ai.ModelResponse, info: ModelInfo) -> Reply:
    text = clean("".join(part.content for part in response.parts if isinstance(part, ai.TextPart)))
    calls = _calls(response)
    reply = Reply(text, calls, usage=_usage(response, info), native=extract(response))
    details = response.provider_details or {}
    if response.finish_reason == "length":
        reply.stop = StopReason.TRUNCATED
    elif response.finish_reason == "content_filter":
        reply.stop, reply.text = StopReason.REFUSED, text or clean(str(details.get("refusal") or ""))
    elif response.state == "suspended":
        reply.stop = StopReason.PAUSED
    elif response.state != "complete":
        raise ModelFaultError(FaultKind.TRANSIENT, "the reply broke off", billed=True)
    elif response.finish_reason == "error":
        # For example, a tool call broke its schema. The partial reply must not be acted on.
        reply.stop = StopReason.TRUNCATED
    elif not calls and not text.strip():
        reply.stop = StopReason.EMPTY
    return reply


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
