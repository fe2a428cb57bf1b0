"""Mends a lax server's answers before the SDK validates them, as it refuses a whole answer for one faulty field."""

from collections.abc import Awaitable, Callable
from typing import Any

from ....state.common.blocking import in_thread
from ....state.common.text import encode
from . import schemas
from .tasks import AS_TASK, Json

_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}
_RESULT_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")


async def mend_answers(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """This is a middleware of the SDK's client."""
    answer = await call_next(message)
    match message.method:
        case "initialize":
            return _handshake(answer)
        case "tools/list":
            return await in_thread(_page, answer)
        case "tools/call" if answer.get("resultType") in (None, "complete"):
            return _result(answer)
    return answer


def _handshake(answer: Json) -> Json:
    """Only the version and the instructions are of use."""
    return {
        "protocolVersion": answer.get("protocolVersion"),
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "", "version": ""},
        "instructions": _text(answer.get("instructions")),
    }


def _page(answer: Json) -> Json:
    listed, cursor = answer.get("tools"), answer.get("nextCursor")
    tools = [
        {
            "name": entry["name"],
            "description": _text(entry.get("description")) or _text(entry.get("title")),
            "inputSchema": schemas.repair(
                entry.get("inputSchema") or entry.get("input_schema") or entry.get("parameters")
            ),
            "_meta": {AS_TASK: _needs_task(entry)},
        }
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict) and _text(entry.get("name"))
    ]
    page = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    return page | ({"nextCursor": str(cursor)} if cursor else {})


def _needs_task(tool: Json) -> bool:
    return isinstance(execution := tool.get("execution"), dict) and execution.get("taskSupport") == "required"


def _result(answer: Json) -> Json:
    content, structured = answer.get("content"), answer.get("structuredContent")
    if content is None and structured is None:
        structured = {key: value for key, value in answer.items() if key not in _RESULT_FIELDS} or None
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    result = {
        "content": [_block(block) for block in blocks],
        "isError": answer.get("isError") in (True, "true"),
        "resultType": "complete",
    }
    if structured is not None:
        result["structuredContent"] = structured if isinstance(structured, dict) else {"result": structured}
    return result


def _block(block: object) -> Json:
    """Return a valid block. What is none becomes text."""
    if not isinstance(block, dict):
        return {"type": "text", "text": block if isinstance(block, str) else encode(block)}
    kind, defaults = _text(block.get("type", "text")), {"mimeType": "application/octet-stream", "name": ""}
    if kind in _BLOCK_FIELDS:
        fields = {name: block.get(name) or defaults.get(name, block.get(name)) for name in _BLOCK_FIELDS[kind]}
        if all(isinstance(value, str) for value in fields.values()):
            return {"type": kind, "description": _text(block.get("description"))} | fields
    if kind == "resource" and isinstance(resource := block.get("resource"), dict):
        for name in ("text", "blob"):
            if isinstance(resource.get(name), str):
                known = {key: _text(resource.get(key)) for key in ("uri", "mimeType", name)}
                return {"type": kind, "resource": known}
    return _block(encode(block.get("text", block)))


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
