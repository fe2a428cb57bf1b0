"""The keys of an `after` trigger in an agent file."""

from collections.abc import Iterable
from zoneinfo import ZoneInfo

from ...state.common.config_types import Place
from ..base import Trigger


class AfterTrigger(Trigger):
    kind = "after"
    after: str

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return f"When a run of {self.after} is done"

    def referenced_agents(self) -> Iterable[tuple[Place, str]]:
        return [(("after",), self.after)]
