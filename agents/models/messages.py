"""What passes between the loop and a model, free of any vendor's types."""

from dataclasses import dataclass, field
from typing import Any

from ...state.types import FaultKind, StopReason


@dataclass(slots=True)
class Attachment:
    name: str
    media_type: str
    content: bytes


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so possibly malformed."""


@dataclass(slots=True)
class Usage:
    input: int = 0
    """Cached tokens included."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    nanos: int = 0
    """The price, in billionths of a dollar."""


@dataclass(slots=True)
class UserMessage:
    """A turn from the harness: an event, a summary or a correction."""

    text: str
    attachments: list[Attachment] = field(default_factory=list)
    converted: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True)
class Reply:
    text: str
    calls: list[ToolCall]
    stop: StopReason = StopReason.COMPLETE
    usage: Usage | None = None
    """None when the provider reported none."""
    native: dict[str, Any] | None = None
    """JSON that the provider needs back beside text and calls, such as signed reasoning."""
    converted: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True)
class ToolResult:
    call: ToolCall
    text: str
    error: bool = False
    converted: Any = field(default=None, compare=False, repr=False)


# Each turn's `converted` keeps the client's form of it, so that a step converts only what is new.
Turn = UserMessage | Reply | ToolResult


@dataclass(slots=True, eq=False)
class Prefix:
    """The part of a prompt that never changes. One object serves all the runs that share it."""

    system: str
    tools: list[dict[str, Any]]
    """Each has `name`, `description` and `parameters`."""
    hosted: list[str] = field(default_factory=list)
    """Tools that the provider runs: `web_search`, `code_execution`."""
    settings: dict[str, Any] = field(default_factory=dict)
    converted: Any = field(default=None, repr=False)


class ModelFaultError(Exception):
    """A call that gave no reply. `billed` is true when the provider may have charged for it."""

    def __init__(
        self, kind: FaultKind, message: str, *, billed: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed
        self.retry_after = retry_after
