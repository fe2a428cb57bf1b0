"""A conversation as plain text, for a model call that reads it and does not continue it."""

from ...state.common.text import shorten
from ..models.messages import Reply, ToolResult, Turn
from .token_limits import fair_share

_MIN_SHARE = 200
_MARKER_SIZE = 40
"""The characters that say what is left out of a turn, with its line break."""


def as_plain_text(turns: list[Turn], max_size: int) -> str:
    texts = [_as_text(turn) for turn in turns]
    share = max(fair_share([len(text) for text in texts], max_size - _MARKER_SIZE * len(texts)), _MIN_SHARE)
    return shorten("\n".join(shorten(text, share) for text in texts), max_size)


def _as_text(turn: Turn) -> str:
    if isinstance(turn, Reply):
        return " ".join(["Agent:", turn.text, *(f"{call.name}({call.arguments})" for call in turn.calls)])
    if isinstance(turn, ToolResult):
        pictures = " [Its pictures are no longer shown. Read them again to see them.]" * bool(turn.attachments)
        return f"{'Error' if turn.error else 'Result'} of {turn.call.name}: {turn.text}{pictures}"
    return f"Input: {turn.text}"
