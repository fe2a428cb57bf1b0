"""Chooses the attachments that one request carries, so that a long run stays within every provider's limits.

The choice follows from the conversation alone, so a restart changes no byte of a request.
"""

from .info import ModelInfo
from .messages import Attachment, Reply, ToolResult, Turn, UserMessage

MAX_FILES = 20
MAX_BYTES = 20 * 2**20
MAX_PAGES = 100
# A picture or a page takes about this much of the window. Its reservation is far more.
_USUAL_TOKENS = 3000
_TOO_MANY = "one request cannot carry so many files. Read it again by itself to see it"
_EARLIER = "newer files have taken its place. Read it again if you still need to see it"


def attachments_of(turns: list[Turn]) -> list[Attachment]:
    return [attachment for turn in turns if not isinstance(turn, Reply) for attachment in turn.attachments]


def fits_one_request(attachments: list[Attachment], window: int, share: float = 1) -> bool:
    """Whether the attachments take at most this share of what a request may carry."""
    max_pages = min(MAX_PAGES, max(window // 2 // _USUAL_TOKENS, 1))
    return (
        len(attachments) <= MAX_FILES * share
        and sum(len(attachment.content) for attachment in attachments) <= MAX_BYTES * share
        and sum(attachment.pages or 1 for attachment in attachments) <= max_pages * share
    )


def make_room(turns: list[Turn], info: ModelInfo, window: int) -> None:
    """Mark the attachments that the next request has no room for. Those of the latest step go first."""
    before = [(turn, _marks(turn)) for turn in turns if not isinstance(turn, Reply) and turn.attachments]
    _crowd_out(turns, info, window)
    for turn, marks in before:
        if marks != _marks(turn):
            turn.converted = None


def withhold(turns: list[Turn], attachments: list[Attachment], reason: str) -> None:
    """Never send these attachments of the turns again."""
    for attachment in attachments:
        attachment.withheld = reason
    for turn in turns:
        if not isinstance(turn, Reply) and turn.attachments:
            turn.converted = None


def _marks(turn: ToolResult | UserMessage) -> list[str]:
    return [attachment.crowded_out for attachment in turn.attachments]


def _crowd_out(turns: list[Turn], info: ModelInfo, window: int) -> None:
    steps: list[list[Attachment]] = [[]]
    for turn in turns:
        if isinstance(turn, Reply):
            steps.append([])
        else:
            steps[-1] += turn.attachments
    earlier: list[Attachment] = []
    for step in filter(None, steps):
        new: list[Attachment] = []
        for attachment in step:
            attachment.crowded_out = ""
            if info.why_not_attached(attachment):
                continue
            if fits_one_request([*new, attachment], window):
                new.append(attachment)
            else:
                attachment.crowded_out = _TOO_MANY
        if not fits_one_request(earlier + new, window):
            # Each removal costs the provider's prompt cache, so it makes room for several steps.
            while earlier and not fits_one_request(earlier + new, window, 0.5):
                earlier.pop(0).crowded_out = _EARLIER
        earlier += new
