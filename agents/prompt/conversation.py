"""The turns that the model is sent, and how many tokens they may be."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...state.queue.entries import AttachmentRef, ResultFileRef
from ..models.messages import Attachment, Turn, UserMessage

BYTES_PER_TOKEN, MAX_BYTES_PER_TOKEN = 3, 5
_TURN_OVERHEAD = 32


class _Measurement(NamedTuple):
    """A provider's count of the input tokens, with the conversation's size and number of turns at that time."""

    model: str
    tokens: int
    size: int
    turns: int


@dataclass(slots=True)
class Conversation:
    turns: list[Turn] = field(default_factory=list)
    size: int = 0
    """The bytes in all turns."""
    attachments: list[Attachment] = field(default_factory=list)
    """The attachments of all turns, in order."""
    unloaded: list[tuple[AttachmentRef | ResultFileRef, Attachment]] = field(default_factory=list)
    """The attachments whose content is still to be read from the database."""
    _measured: _Measurement | None = None

    def add(self, turn: Turn, size: int) -> None:
        self.turns.append(turn)
        self.size += size + _TURN_OVERHEAD

    def attach(self, sources: Sequence[AttachmentRef | ResultFileRef]) -> list[Attachment]:
        """Return the attachments for the next turn. Their content is loaded before the model is called."""
        added = [Attachment(source.name, source.media_type, b"") for source in sources]
        for source, attachment in zip(sources, added, strict=True):
            if isinstance(source, AttachmentRef):
                attachment.pages, attachment.is_labelled = source.pages, bool(source.pages or source.file)
            self.unloaded.append((source, attachment))
        self.attachments += added
        return added

    def withdraw(self, message: UserMessage) -> None:
        """Remove the message if it is the last turn."""
        if self.turns and self.turns[-1] is message:
            self.turns.pop()
            self.size -= len(message.text.encode()) + _TURN_OVERHEAD

    def measure(self, model: str, input_tokens: int) -> None:
        """Take the model's own count of the turns so far, with the prefix."""
        self._measured = _Measurement(model, input_tokens, self.size, len(self.turns))

    def max_tokens(self, model: str, prefix_tokens: int) -> tuple[int, int]:
        """Return an upper bound on the input tokens, and the first turn whose attachments the bound leaves out."""
        if (measured := self._measured) and measured.model == model:
            return measured.tokens + self.size - measured.size, measured.turns
        return prefix_tokens + self.size, 0

    def estimate_tokens(self, prefix_tokens: int) -> int:
        measured = self._measured or _Measurement("", prefix_tokens // 2, 0, 0)
        # A server that silently truncates a prompt reports fewer tokens than it was sent.
        return max(measured.tokens + (self.size - measured.size) // BYTES_PER_TOKEN, self.size // MAX_BYTES_PER_TOKEN)
