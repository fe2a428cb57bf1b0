"""What a run is given when it is queued."""

from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field

from ..outbox.config import Route
from ..stored import Stored, key
from .quotes import Limit


class Ancestor(NamedTuple):
    """A run that a sub-agent's run works for, directly or not."""

    number: int
    agent: str


class RunOptions(Stored):
    """What a run's trigger, its parent or a test case asks of it."""

    model_config = ConfigDict(frozen=True)

    prompt: Annotated[str | None, key("prompt")] = None
    when: Annotated[str | None, key("when")] = None
    when_timeout: Annotated[float | None, key("when_timeout")] = None
    on_change: Annotated[bool, key("on_change")] = False
    notify: Annotated[list[Route], key("notify")] = Field(default_factory=list)
    """What the trigger's own `notify` list asks for."""
    replaces_done: Annotated[bool, key("replaces_done")] = False
    """Whether the agent's `notify` list is not told that the run is done."""
    dry_run: Annotated[bool, key("dry_run")] = False
    canned: Annotated[dict[str, list[str]] | None, key("canned")] = None
    """Set for a test case: the results to give in turn, by tool."""
    parent_call: Annotated[str | None, key("call")] = None
    """The parent's call that this run answers."""
    ancestors: Annotated[list[Ancestor], key("lineage")] = Field(default_factory=list)
    """The parent comes first."""
    daily_limits: Annotated[dict[str, Limit], key("daily")] = Field(default_factory=dict)
    """The daily limits of the ancestors' agents, for a node that lacks their files."""
    is_critic: Annotated[bool, key("critic")] = False


NO_OPTIONS = RunOptions()
