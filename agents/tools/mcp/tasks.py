"""Tools that run only as tasks, in the protocol of 2025-11-25. The SDK's client cannot call them by itself."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

Json = dict[str, Any]

AS_TASK = "wakeful/as-task"
"""The key of `_meta` that marks such a tool in a listing, and a call of it."""


async def await_tasks(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """Start a marked call as a task, and return the task's result. This is a middleware of the SDK's client."""
    from mcp import types

    if message.method != "tools/call" or not message.meta.get(AS_TASK):
        return await call_next(message)
    answer = await call_next(replace(message, params={**message.params, "task": {}}).with_meta({AS_TASK: None}))
    if not isinstance(task := answer.get("task"), dict):
        return answer
    request = types.Request[Json, str](method="tasks/result", params={"taskId": task.get("taskId")})
    try:
        return await message.context.send_request(request, TypeAdapter(Json))
    except Exception as error:
        # The task has begun, so this must not pass for a call that was refused or never arrived.
        raise ConnectionError(f"the task began, but its result could not be had: {error}") from None
