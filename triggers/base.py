"""What all kinds of trigger have in common."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, model_validator

from ..state.common.config_types import AnyCase, Duration, Section
from ..state.queue.inbox import fit_key
from . import filters


def _name(value: Any) -> str:
    if isinstance(value, bool) or not re.fullmatch(r"\w[\w .-]{0,99}", str(value)):
        raise ValueError(f"{value!r} is not a name: use up to 100 letters, digits, spaces, dots and hyphens")
    return str(value)


Expression = Annotated[str, AfterValidator(filters.check)]
Overlap = AnyCase[Literal["skip", "queue", "replace"]]


class Debounce(Section):
    period: Duration
    timeout: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _period_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Debounce) else {"period": value}

    @property
    def window(self) -> tuple[float, float]:
        return self.period, self.timeout or max(60, 12 * self.period)


class Trigger(Section):
    kind: ClassVar[str]

    name: Annotated[str, BeforeValidator(_name)] | None = None
    prompt: str | None = None
    filter: Expression | None = None
    debounce: Debounce | None = None
    when: str | None = None
    when_timeout: Duration = 60
    on_change: bool = False
    overlap: Overlap = "queue"

    @property
    def source(self) -> str:
        return getattr(self, self.kind)

    @cached_property
    def identity(self) -> str:
        """What its cursor, its repeats and its events are filed under."""
        return self.name or fit_key(f"{self.kind}:{self.source}")

    @cached_property
    def options(self) -> dict[str, Any]:
        """What it asks of its runs."""
        check = {"when": self.when, "when_timeout": self.when_timeout, "on_change": self.on_change}
        return ({"prompt": self.prompt} if self.prompt else {}) | (check if self.when else {})


@dataclass(frozen=True, slots=True)
class AgentTriggers:
    """All that triggers need to know of an agent."""

    agent: str
    triggers: Sequence[Trigger]
    thread: str | None
    own_threads: bool
    """The file says `thread: null`."""
    workspace: Path
    zone: ZoneInfo
    keeps_history: bool
