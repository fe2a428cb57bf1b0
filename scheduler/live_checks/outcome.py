"""What a live check gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...state.common.config_types import Place
from ..home.problems import Problem


class LiveCheckError(Exception):
    """The service does not work. The message tells the owner why, and what to do."""


class LiveCheck(NamedTuple):
    kind: str
    name: str
    place: Place
    """The key of wakeful.toml that a problem is reported at."""
    run: Callable[[], Awaitable[str]]
    """It returns what it found in a few words, or raises `LiveCheckError`."""
    agent: str | None = None
    """If this is set, `place` is in that agent's file."""


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: str
    name: str
    detail: str
    problem: Problem | None = None

    @property
    def report(self) -> dict[str, object]:
        return {"kind": self.kind, "name": self.name, "ok": not self.problem, "detail": self.detail}
