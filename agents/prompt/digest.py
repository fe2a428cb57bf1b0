"""A conversation as plain text, for a call that reads it rather than goes on with it."""

from ...state.common.text import shorten
from ..loop.stretch import Stretch
from ..models.messages import Reply, ToolResult, Turn
from . import token_limits

_MIN_SHARE = 200


def room(stretch: Stretch) -> int:
    """In characters: about half of the window, and little enough to leave most of the budget."""
    return min(token_limits.window(stretch) * 3 // 2, token_limits.affordable(stretch) // 3)


def retell(turns: list[Turn], room: int) -> str:
    texts = [_retold(turn) for turn in turns]
    share = max(token_limits.shares([len(text) for text in texts], room), _MIN_SHARE)
    return shorten("\n".join(shorten(text, share) for text in texts), room)


def _retold(turn: Turn) -> str:
    if isinstance(turn, Reply):
        return " ".join(["Agent:", turn.text, *(f"{call.name}({call.arguments})" for call in turn.calls)])
    if isinstance(turn, ToolResult):
        return f"{'Error' if turn.error else 'Result'} of {turn.call.name}: {turn.text}"
    return f"Input: {turn.text}"
