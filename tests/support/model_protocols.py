"""The wire formats of the scripted model server. Every request is read into the shape of Chat Completions."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pydantic_core import from_json

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HOSTED = ("tool_use", "tool_result", "compaction")
_NUL = re.compile(rb"(?<!\\)(\\\\)*\\u0000")


@dataclass
class Answer:
    number: int
    model: str
    text: str
    calls: list
    reason: str
    usage: tuple | None
    thinking: str | None


def _text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def _is_empty(content):
    is_hosted = isinstance(content, list) and any(part.get("type", "").endswith(_HOSTED) for part in content)
    return not is_hosted and not _text(content).strip()


def _call(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def _pieces(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _object(arguments):
    try:
        value = from_json(arguments)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


class Request:
    def __init__(self, protocol, raw, headers):
        self.protocol, self.raw, self.headers = protocol, raw, headers
        self.body = from_json(raw)
        self.messages = protocol.messages(self.body)
        limits = (self.body.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        self.max_tokens = next(filter(None, limits), None)

    def _texts(self, *roles):
        return [_text(message.get("content")) for message in self.messages if message["role"] in roles]

    @cached_property
    def system(self):
        return "\n".join(self._texts("system", "developer"))

    @cached_property
    def text(self):
        return "\n".join(self._texts("system", "developer", "user", "assistant", "tool"))

    @cached_property
    def results(self):
        return self._texts("tool")

    @cached_property
    def tools(self):
        return [tool.get("function", tool).get("name") or tool["type"] for tool in self.body.get("tools", [])]

    def flaw(self):
        """Why a real provider would refuse this conversation."""
        if b"\\u0000" in self.raw and _NUL.search(self.raw):
            return "NUL in the request"
        if flaw := self.protocol.flaw(self.body):
            return flaw
        owed = set()
        for message in self.messages:
            if message["role"] == "tool":
                if message["tool_call_id"] not in owed:
                    return f"result without its call: {message['tool_call_id']}"
                owed.remove(message["tool_call_id"])
                continue
            if owed:
                break
            made = message.get("tool_calls") or []
            if message["role"] == "assistant" and not made and _is_empty(message.get("content")):
                return "empty assistant turn"
            for call in made:
                if not call["id"] or call["id"] in owed:
                    return f"empty or duplicate call id: {call['id']}"
                if not _NAME.fullmatch(call["function"]["name"]):
                    return f"invalid tool name: {call['function']['name']}"
                if _object(call["function"]["arguments"]) is None:
                    return f"invalid JSON arguments: {call['function']['arguments']}"
                owed.add(call["id"])
        return f"call without its result: {min(owed)}" if owed else None


class Chat:
    end = "data: [DONE]\n\n"

    def flaw(self, body):
        return None

    def messages(self, body):
        return body["messages"]

    def _frame(self, answer, kind, choices, usage=None):
        frame = {"id": f"chat_{answer.number}", "object": kind, "created": 1, "model": answer.model, "choices": choices}
        if usage:
            frame["usage"] = {
                "prompt_tokens": usage[0],
                "completion_tokens": usage[1],
                "total_tokens": usage[0] + usage[1],
                "prompt_tokens_details": {"cached_tokens": usage[2]},
            }
        return frame

    def reply(self, answer):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.thinking:
            message["reasoning_content"] = answer.thinking
        if answer.calls:
            message["tool_calls"] = [_call(*call) for call in answer.calls]
        choice = {"index": 0, "message": message, "finish_reason": answer.reason}
        return self._frame(answer, "chat.completion", [choice], answer.usage)

    def events(self, answer):
        deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in _pieces(answer.thinking or ""))]
        deltas += [{"content": piece} for piece in _pieces(answer.text)]
        for index, (id_, name, arguments) in enumerate(answer.calls):
            deltas.append({"tool_calls": [{"index": index, **_call(id_, name, "")}]})
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in _pieces(arguments)]
        for delta in [*deltas, {}]:
            choice = {"index": 0, "delta": delta, "finish_reason": None if delta else answer.reason}
            yield self._frame(answer, "chat.completion.chunk", [choice])
        if answer.usage:
            yield self._frame(answer, "chat.completion.chunk", [], answer.usage)


class Responses:
    end = ""

    def flaw(self, body):
        for item, following in pairwise([*body["input"], {}]):
            is_sealed = item.get("type") == "reasoning" and item.get("encrypted_content")
            if is_sealed and not (following.get("id") or following.get("call_id")):
                return "reasoning was provided without its required following item"
        return None

    def messages(self, body):
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in body["input"]:
            if item.get("type") == "function_call":
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                messages[-1].setdefault("tool_calls", []).append(
                    _call(item["call_id"], item["name"], item["arguments"])
                )
            elif item.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            elif "role" in item:
                messages.append(dict(item))
        return messages

    def reply(self, answer):
        output = []
        if answer.thinking:
            output.append(
                {"type": "reasoning", "id": f"rs_{answer.number}", "summary": [], "encrypted_content": answer.thinking}
            )
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{answer.number}", "role": "assistant", "content": content})
        output += [
            {
                "type": "function_call",
                "id": f"fc_{answer.number}_{index}",
                "call_id": id_,
                "name": name,
                "arguments": arguments,
            }
            for index, (id_, name, arguments) in enumerate(answer.calls)
        ]
        reply = {"id": f"resp_{answer.number}", "object": "response", "created_at": 1, "model": answer.model}
        reply |= {"status": "completed", "output": output}
        if reason := {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.reason):
            reply |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if usage := answer.usage:
            reply["usage"] = {
                "input_tokens": usage[0],
                "output_tokens": usage[1],
                "total_tokens": usage[0] + usage[1],
                "input_tokens_details": {"cached_tokens": usage[2]},
                "output_tokens_details": {"reasoning_tokens": 0},
            }
        return reply

    def events(self, answer):
        reply = self.reply(answer)
        yield {"type": "response.created", "response": reply | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(reply["output"]):
            is_text = item["type"] == "message"
            yield {
                "type": "response.output_item.added",
                "output_index": index,
                "item": item | ({"content": []} if is_text else {}),
            }
            for piece in _pieces(answer.text) if is_text else []:
                place = {"item_id": item["id"], "output_index": index, "content_index": 0}
                yield {"type": "response.output_text.delta", "delta": piece, **place}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{reply['status']}", "response": reply}


class Messages:
    end = ""

    def flaw(self, body):
        if not 1024 <= body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"] and (
            body.get("thinking", {}).get("type") == "enabled"
        ):
            return "max_tokens must be greater than thinking.budget_tokens, and that at least 1024"
        replies = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        if any(blocks and blocks[-1]["type"] == "thinking" for blocks in replies):
            return "the final block of an assistant message cannot be thinking"
        ids = [block["id"] for blocks in replies for block in blocks if block["type"] == "tool_use"]
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[\w-]+", id_) for id_ in ids):
            return "tool_use ids must be unique, and of letters, digits, _ and -"
        return None

    def messages(self, body):
        messages = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        for message in body["messages"]:
            content = message["content"]
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            if message["role"] == "assistant":
                made = [_call(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
                messages.append({"role": "assistant", "content": blocks, "tool_calls": made})
                continue
            for block in blocks:
                if block["type"] == "tool_result":
                    messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": block["content"]})
                else:
                    messages.append({"role": "user", "content": [block]})
        return messages

    def reply(self, answer):
        content = [{"type": "thinking", "thinking": answer.thinking, "signature": "signed"}] if answer.thinking else []
        content += [{"type": "text", "text": answer.text}] if answer.text else []
        content += [
            {"type": "tool_use", "id": id_, "name": name, "input": _object(arguments) or {}}
            for id_, name, arguments in answer.calls
        ]
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
        total, output, cached = answer.usage or (0, 0, 0)
        return {
            "id": f"msg_{answer.number}",
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": content,
            "stop_reason": reasons.get(answer.reason, answer.reason),
            "usage": {"input_tokens": total - cached, "output_tokens": output, "cache_read_input_tokens": cached},
        }

    def events(self, answer):
        reply = self.reply(answer)
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            deltas = []
            if block["type"] == "text":
                deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
                block = block | {"text": ""}
            elif block["type"] == "tool_use":
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
                block = block | {"input": {}}
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
        yield {"type": "message_stop"}


class Gemini:
    """Its requests are only recorded. Script each answer whole, as `fail(200, body)`."""

    def messages(self, body):
        return []

    def flaw(self, body):
        return None


PROTOCOLS = {
    "/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    "generateContent": Gemini(),
}
