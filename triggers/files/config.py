"""The keys of a `watch` trigger in an agent file."""

import hashlib
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from ...state.common.config_types import Duration, Many
from ..base import Trigger


def _glob(pattern: str) -> str:
    if not pattern.strip() or "\x00" in pattern:
        raise ValueError("write a path or a pattern, such as inbox/*.pdf")
    return pattern.strip()


Glob = Annotated[str, AfterValidator(_glob)]


class WatchTrigger(Trigger):
    kind = "watch"
    watch: Annotated[Many[Glob], Field(min_length=1)]
    ignore: Many[Glob] = Field(default_factory=list)
    settle: Duration = 1

    @property
    def canonical_value(self) -> str:
        return ", ".join(sorted(self.watch))

    @property
    def version(self) -> str:
        """A short hash that changes when the watch is renamed, or may cover other files."""
        return hashlib.sha256(repr((self.identity, sorted(self.watch), sorted(self.ignore))).encode()).hexdigest()[:8]

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return f"On a new or changed file in {self.canonical_value}"
