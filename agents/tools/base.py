"""What a tool is, and what it is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

# What may happen when a call is cut off. `read` and `idempotent` calls run again. A `local` call touches only the
# workspace: the model is told that it was interrupted. After an `unsafe` one, that tool needs the owner's approval.
Effect = Literal["read", "idempotent", "local", "unsafe"]
Arguments = dict[str, Any]

GROUPS = {
    "files": ("read_file", "write_file", "edit_file", "move_file", "list_files", "search_files"),
    "memory": ("remember", "recall", "forget", "set_state"),
}
BUILT_IN_NAMES = frozenset(
    {"shell", "http", "sleep", "schedule", "ask", "skills", "use_skill", "save_skill", "finish"}
).union(GROUPS, *GROUPS.values())
"""Of tools and their groups. No other tool may take one."""
TRACKED_TOOLS = frozenset({"use_skill", "http", "sleep", "schedule", "ask", "finish"}).union(*GROUPS.values())
"""The tools that write no files, or that record each file first. A watch need not guess whether they made a file."""


class ToolError(Exception):
    """The call was refused or failed, and that is known. The message tells the model what to do differently."""


class UnknownOutcomeError(Exception):
    """The call was started and then cut off by a timeout or a broken connection, so it may have had its effect."""


class Harness(Protocol):
    """What built-in tools may ask of the run that calls them."""

    @property
    def run(self) -> Any:
        """The run's row as it was claimed: `id`, `agent`, `thread`, `depth`."""
        ...

    def secret(self, name: str) -> str: ...

    def stage(self, change: Callable[..., Any], /, *args: Any) -> None:
        """Have the transaction `change(tx, *args)` commit together with this call's result. It must not refuse."""
        ...

    def scrub(self, text: str) -> str:
        """The text without known secrets. Needed before cutting a text, which could split one."""
        ...

    def sleep(self, seconds: float) -> str:
        """Like `ask` and `delegate`, it makes the run dormant, and returns when called again after the wait."""
        ...

    def ask(self, question: str) -> str: ...

    def delegate(self, agent: str, task: str) -> str: ...

    @property
    def page_size(self) -> int:
        """How many characters of a result reach the model uncut."""
        ...

    async def stored_result(self, path: str) -> str | None:
        """The whole of a result that was cut, by the `result:…` path that the model was given."""
        ...

    async def announce_write(self, path: Path, digest: str) -> None:
        """Record, before it happens, that the agent gives this file the content with this SHA-256."""
        ...


@dataclass(slots=True)
class Context:
    """What a tool knows about the call that it serves."""

    event: dict[str, Any]
    """The event that woke the agent; of a batch, the latest."""
    thread: str
    workspace: Path
    idempotency_key: str
    """The same for every attempt at this call, also after a restart."""
    harness: Harness = field(repr=False)

    def secret(self, name: str) -> str:
        """A variable from the environment or `.env`. Its value is redacted from then on."""
        return self.harness.secret(name)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """JSON Schema of the arguments."""
    validate: Callable[[Arguments], Arguments]
    """Returns the arguments for `run`, or raises `ToolError`."""
    run: Callable[[Arguments, Context], Awaitable[str]]
    effect: Effect | Callable[[Arguments], Effect] = "unsafe"
    approve: bool = False
    timeout: float = 60
    group: str = ""
    """The other name that `tools` and `approve` know it by, such as `files` or `mcp:git`."""

    def effect_of(self, arguments: Arguments) -> Effect:
        return self.effect(arguments) if callable(self.effect) else self.effect
