"""Finds the cursors from which a new or edited schedule goes on, so that it neither repeats a tick nor loses one."""

from collections import defaultdict
from collections.abc import Mapping

from ...state.triggers.keys import TriggerKey
from ...state.triggers.schedule_cursors import CursorStart, ScheduleCursor
from ..roster import Roster
from .catch_up import ActiveTrigger

MAX_ORPHANS = 20
"""With how many schedules of removed agents a new agent's are compared, beyond those that are spelled the same."""


class Handover:
    def __init__(
        self,
        roster: Roster,
        stored: Mapping[TriggerKey, ScheduleCursor],
        before: Mapping[TriggerKey, ActiveTrigger],
        loaded: Mapping[TriggerKey, ActiveTrigger],
    ) -> None:
        self._stored, self._before, self._loaded = stored, before, loaded
        self._known_agents = {key.agent for key in stored}
        self._unused: dict[str, list[TriggerKey]] = defaultdict(list)
        for key, cursor in stored.items():
            if key not in loaded or cursor.schedule != str(loaded[key].schedule):
                self._unused[key.agent].append(key)
        orphans = [key for key in stored if key.agent not in roster.agents and roster.was_removed(key)]
        orphans.sort(key=lambda key: (bool(stored[key].schedule), stored[key].through))
        self._orphans = orphans[-MAX_ORPHANS:]

    def plan_starts(self, triggers: list[ActiveTrigger], now: float) -> list[CursorStart]:
        return [self._plan_start(active, now) for active in triggers]

    def _plan_start(self, active: ActiveTrigger, now: float) -> CursorStart:
        agent, stored = active.key.agent, self._stored
        replaced = [key for key in active.agent.predecessors.get(active.key.trigger, ()) if key not in self._loaded]
        replaced = [key for key in replaced if key in stored] + self._unused[agent]
        if agent not in self._known_agents:
            replaced += [key for key in self._orphans if active.has_same_ticks(stored[key])]
        # A tick that comes due during an edit is not late.
        active.loaded_at = min((self._before[key].loaded_at for key in replaced if key in self._before), default=now)
        return active.plan_start(now, [stored[key] for key in replaced])
