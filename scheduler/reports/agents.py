"""Agents as they are defined and as they stand."""

import math
from bisect import bisect_right
from weakref import WeakKeyDictionary

from ...agents.definition import Agent
from ...state.common.clock import iso
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.triggers import scheduled_runs as stored_wakes
from ..home.loader import Definition, Home
from .history import Report, run_report
from .lookup import find_definition
from .spending import spent_today

# The overview asks for every agent's next fire, and an answer holds from when it was found until that fire.
_next_fires: WeakKeyDictionary[Agent, tuple[float, float]] = WeakKeyDictionary()


def agents(tx: Tx, home: Home, *, after: str = "", limit: int | None = None, containing: str = "") -> list[Report]:
    """By name. For the next page, give the last name as `after`."""
    names = sorted(name for name in home.agents.keys() | home.broken.keys() if containing.lower() in name.lower())
    paused = lookups.paused(tx)
    return [_report(tx, home, name, name in paused) for name in names[bisect_right(names, after) :][:limit]]


def agent(tx: Tx, home: Home, name: str) -> Report:
    """As in `agents`, with its `instructions`, `tools`, `budget` and how many of its runs are `open`."""
    definition = home.agents.get(name) if name in home.broken else find_definition(home, name)
    return _report(tx, home, name, name in lookups.paused(tx)) | {
        "instructions": definition.agent.instructions if definition else "",
        "tools": definition.agent.config.tools if definition else [],
        "budget": definition and definition.agent.config.budget.model_dump(),
        "open": lookups.open_counts(tx, name),
    }


def coming(tx: Tx, home: Home, name: str, *, after: float | None = None, count: int = 5) -> list[Report]:
    """The next fires of its time triggers, soonest first, with `time` in the trigger's zone."""
    definition = find_definition(home, name)
    fires = definition.triggers.next_fires(tx, tx.now if after is None else after, count)
    return [{"time": iso(at, trigger.zone(home.settings.zone)), "trigger": trigger.identity} for at, trigger in fires]


def wakes(tx: Tx, name: str) -> list[Report]:
    """Those that the agent has set itself with `schedule`, soonest first."""
    return [
        {"agent": name, "thread": row.thread, "key": row.key, "time": iso(row.at), "prompt": row.prompt}
        for row in stored_wakes.pending(tx, name)
    ]


def next_fire(tx: Tx, definition: Definition) -> float | None:
    since, at = _next_fires.get(definition.agent, (0, 0))
    if not since <= tx.now < at:
        fires = definition.triggers.next_fires(tx, tx.now, 1) if definition.agent.config.enabled else []
        at = fires[0].at if fires else math.inf
        _next_fires[definition.agent] = tx.now, at
    return None if at == math.inf else at


def schedule(definition: Definition) -> list[str]:
    return [trigger.describe(definition.triggers.zone) for trigger in definition.triggers.triggers]


def _report(tx: Tx, home: Home, name: str, paused: bool) -> Report:
    definition = home.agents.get(name)
    config = definition.agent.config if definition else None
    enabled = bool(config and config.enabled)
    fire = definition and next_fire(tx, definition)
    return {
        "name": name,
        "description": config.description if config else "",
        "status": "broken" if name in home.broken else "paused" if paused else "active" if enabled else "disabled",
        "enabled": enabled,
        "paused": paused,
        "problem": home.broken.get(name),
        "model": config.model if config else [],
        "schedule": schedule(definition) if definition else [],
        "next_fire": iso(fire) if fire else None,
        "last_run": next(map(run_report, lookups.runs(tx, 1, agent=name)), None),
        "today": spent_today(tx, home.settings.zone, name, config and config.budget),
    }
