"""What a tool is, and what it is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Concatenate, NamedTuple, ParamSpec, Protocol

from pydantic_core import from_json

from ...state.rows import RunRow
from ...state.types import Effect

if TYPE_CHECKING:
    from ...state.db.transaction import Tx

P = ParamSpec("P")
Arguments = dict[str, Any]
# The journal wraps arguments in further levels, and JSON nested 200 deep cannot be read back.
MAX_NESTING = 100


class ToolError(Exception):
    """The call was refused or failed, and that is known. The message tells the model what to do differently."""


class UnknownOutcomeError(Exception):
    """The call broke off after it had started, as on a lost connection, so it may have had its effect.

    A `read` or `idempotent` call is tried once more. For an `unsafe` one the model is told that the outcome is unknown,
    and the next call of the tool waits for the owner's approval.
    """


def parse_arguments(text: str) -> Arguments:
    """Parse the arguments of a call as the model wrote them."""
    try:
        arguments = from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Call it again with a JSON object.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    if text.count("[") + text.count("{") > MAX_NESTING and _nesting(arguments) > MAX_NESTING:
        raise ToolError(f"The arguments are nested more than {MAX_NESTING} deep.")
    return arguments


def _nesting(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(_nesting, children), default=0)


class StoredFile(NamedTuple):
    file: BinaryIO
    name: str = ""
    media_type: str = "text/plain; charset=utf-8"


class Harness(Protocol):
    """What built-in tools may ask of the run that calls them."""

    @property
    def run(self) -> RunRow:
        """The run's row as it was when the run was claimed."""
        ...

    @property
    def event(self) -> dict[str, Any]: ...

    def secret(self, name: str) -> str: ...

    def add_to_record(self, text: str) -> None:
        """Add to the whole of this call's result, which the owner can open. The model is not shown it."""
        ...

    def stage(self, change: Callable[Concatenate["Tx", P], Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Have the transaction `change(tx, *args)` commit together with this call's result. It must not refuse."""
        ...

    def attach(self, name: str, media_type: str, content: bytes) -> str:
        """Show the model a picture with this call's result, and return the name that it gets."""
        ...

    def keep(self, suffix: str, content: bytes) -> str:
        """Store a file with this call's result, and return its `result:` path. The suffix is that of its name."""
        ...

    def prefer_start(self) -> None:
        """If this call's result is too long, show only its start. The end of a web page is its footer."""
        ...

    def warn(self, cause: str, text: str) -> None:
        """Tell the owner of something that only they can mend, once in a run for each cause."""
        ...

    def scrub(self, text: str) -> str:
        """Return the text without known secrets. Call it before shortening a text, which could split a secret."""
        ...

    def sleep(self, seconds: float) -> str:
        """Suspend the run. Like `ask` and `delegate`, this returns when the tool is called again after the wait."""
        ...

    def ask(self, question: str) -> str: ...

    def delegate(self, agent: str, task: str) -> str: ...

    @property
    def page_size(self) -> int:
        """How many characters of a result reach the model unshortened."""
        ...

    async def stored_result(self, path: str) -> StoredFile | None:
        """Open a shortened text or a kept file, by the `result:…` path that the model was given."""
        ...

    async def announce_write(self, path: Path, digest: str) -> None:
        """Record, before it happens, that the agent gives this file the content with this SHA-256."""
        ...


@dataclass(slots=True)
class Context:
    """What a tool knows about the call that it serves."""

    thread: str
    workspace: Path
    idempotency_key: str
    """A key that is the same for every attempt at this call, also after a restart."""
    harness: Harness = field(repr=False)

    @property
    def event(self) -> dict[str, Any]:
        """The event that woke the agent, or the latest of a batch. It is loaded when it is first used."""
        return self.harness.event

    def secret(self, name: str) -> str:
        """Return a variable from the environment or `.env`. Its value is redacted."""
        return self.harness.secret(name)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    validate: Callable[[Arguments], Arguments]
    """It returns the arguments for `run`, or raises `ToolError`."""
    run: Callable[[Arguments, Context], Awaitable[str]]
    effect: Effect | Callable[[Arguments], Effect] = "unsafe"
    approve: bool = False
    timeout: float = 60
    group: str = ""
    """The other name that `tools` and `approve` know it by, such as `files` or `mcp:git`."""

    def effect_of(self, arguments: Arguments) -> Effect:
        return self.effect(arguments) if callable(self.effect) else self.effect
