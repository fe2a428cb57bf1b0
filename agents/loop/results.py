"""Reading a call's arguments, and giving the model its result."""

import zlib
from typing import Any

from pydantic_core import from_json

from ...state.common.text import shorten
from ..prompt import event_text, token_limits
from ..tools.base import Arguments, ToolError
from .stretch import Stretch
from .transcript import PendingCall

WARN_AT, STOP_AT = 3, 5
MAX_RESULT = 10_000_000
_REPEATING = "\n\n[You keep doing the same with the same result. Do something else, or the run will be stopped.]"


def arguments_of(task: PendingCall) -> Arguments:
    assert task.call
    try:
        arguments = from_json(task.call.arguments.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Call it again with a JSON object.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments


def give(stretch: Stretch, task: PendingCall, text: str, *, repeatable: bool = False, **details: Any) -> None:
    """Close a task: a call with its result, a plain reply with a notice. A `repeatable` one never counts as a loop."""
    whole = shorten(stretch.scrub(text), MAX_RESULT)
    mark = None if repeatable else _mark(stretch, task, whole)
    hint = event_text.paging_hint(stretch, f"{stretch.run.number}-{stretch.position}")
    # A page of `read_file` may run a little over, and must not be cut again.
    shown = (
        whole
        if len(whole) <= token_limits.page_size(stretch) + 200
        else shorten(whole, token_limits.page_size(stretch), hint)
    )
    warning = _REPEATING if mark is not None and stretch.transcript.repeats(mark) >= WARN_AT else ""
    stretch.record(
        "result" if task.call else "notice",
        call=task.key,
        text=shown + warning,
        whole=whole if shown is not whole else None,
        mark=mark,
        **details,
    )


def _mark(stretch: Stretch, task: PendingCall, result: str) -> int:
    assert stretch.transcript.reply
    asked = task.fingerprint() if task.call else zlib.crc32(stretch.transcript.reply.text.encode())
    return zlib.crc32(result.encode(), asked)
