"""What passes between the loop and a model, free of any vendor's types."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...state.types import FaultKind, StopReason


@dataclass(slots=True)
class Attachment:
    name: str
    media_type: str
    content: bytes
    pages: int = 0
    """The pages of a PDF. One that is damaged has none."""
    is_labelled: bool = True
    """Whether its name goes before it. Conversations that earlier releases began must stay as they were."""
    withheld: str = ""
    """Why it is never sent."""
    is_recorded: bool = False
    """Whether the journal says that it is withheld."""
    crowded_out: str = ""
    """Why the next request has no room for it."""


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """The JSON text, which may be malformed."""


@dataclass(slots=True)
class Usage:
    input: int = 0
    """The number of input tokens, including cached ones."""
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
    """The tokens used and their price, or None if the provider reported no counts."""
    native: dict[str, Any] | None = None
    """JSON that the provider needs back beside text and calls, such as signed reasoning."""
    problem: str | None = None
    """What the model is told was wrong with a reply that cannot be used."""
    converted: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True)
class ToolResult:
    call: ToolCall
    text: str
    error: bool = False
    attachments: list[Attachment] = field(default_factory=list)
    converted: Any = field(default=None, compare=False, repr=False)


# A turn's `converted` caches its pydantic-ai message, so that a step converts only the new turns.
Turn = UserMessage | Reply | ToolResult


MAX_HOSTED_USES = 5


class HostedTools(NamedTuple):
    """The tools that the provider runs, of `web_search` and `code_execution`, and how often one call may use them."""

    names: tuple[str, ...] = ()
    uses: int = MAX_HOSTED_USES


NO_HOSTED_TOOLS = HostedTools()


@dataclass(slots=True, eq=False)
class Prefix:
    """The part of a prompt that never changes. One object serves all the runs that share it."""

    system: str
    tools: list[dict[str, Any]]
    """The tools' definitions, each with `name`, `description` and `parameters`."""
    hosted: HostedTools = NO_HOSTED_TOOLS
    settings: dict[str, Any] = field(default_factory=dict)
    converted: Any = field(default=None, repr=False)


class ModelFaultError(Exception):
    """A call that gave no reply.

    `billed` is true when the provider may have charged for it, and `usage` is set when it said how much. `allowance`
    is the account's tokens per minute, if the request alone needs more.
    """

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        *,
        billed: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
        allowance: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed
        self.retry_after = retry_after
        self.usage = usage
        self.allowance = allowance
