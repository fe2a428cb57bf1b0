"""Reports on agents: their definitions, their state and what they will do next."""

import math
from bisect import bisect_right
from weakref import WeakKeyDictionary

from ...agents.definition import Agent
from ...state.common.clock import iso
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import stranded
from ...state.triggers import scheduled_runs
from ..home.loader import Definition, Home
from .history import run_report
from .lookup import find_definition
from .spending import spent_today
from .types import AgentDetail, AgentReport, AgentStatus, ScheduledRunReport, UpcomingFireReport

# The overview asks for every agent's next fire. An entry is (computed at, next fire), and is valid between the two.
_next_fires: WeakKeyDictionary[Agent, tuple[float, float]] = WeakKeyDictionary()


def agents(tx: Tx, home: Home, *, after: str = "", limit: int | None = None, containing: str = "") -> list[AgentReport]:
    """List the agents by name. For the next page, give the last name as `after`."""
    names = sorted(name for name in home.agents.keys() | home.broken.keys() if containing.lower() in name.lower())
    paused = lookups.paused_agents(tx)
    return [_report(tx, home, name, name in paused) for name in names[bisect_right(names, after) :][:limit]]


def agent(tx: Tx, home: Home, name: str) -> AgentDetail:
    # An agent with no file here is still shown while it has unfinished runs.
    is_known = name in home.broken or (name not in home.agents and name in stranded.agents_with_runs(tx))
    definition = home.agents.get(name) if is_known else find_definition(home, name)
    return {
        **_report(tx, home, name, name in lookups.paused_agents(tx)),
        "instructions": definition.agent.instructions if definition else "",
        "tools": definition.agent.config.tools if definition else [],
        "budget": definition.agent.config.budget.model_dump() if definition else None,
        "open": lookups.unfinished_counts(tx, name),
    }


def upcoming_fires(
    tx: Tx, home: Home, name: str, *, after: float | None = None, count: int = 5
) -> list[UpcomingFireReport]:
    """List the next fires of the agent's schedules, soonest first."""
    definition = find_definition(home, name)
    fires = definition.triggers.next_fires(tx, tx.now if after is None else after, count)
    return [{"time": iso(at, trigger.zone(home.settings.zone)), "trigger": trigger.identity} for at, trigger in fires]


def self_scheduled_runs(tx: Tx, name: str) -> list[ScheduledRunReport]:
    """List the runs that the agent has set up with the `schedule` tool, soonest first."""
    return [
        {"agent": name, "thread": row.thread, "key": row.key, "time": iso(row.at), "prompt": row.prompt}
        for row in scheduled_runs.pending(tx, name)
    ]


def next_fire(tx: Tx, definition: Definition) -> float | None:
    computed_at, at = _next_fires.get(definition.agent, (0, 0))
    if not computed_at <= tx.now < at:
        fires = definition.triggers.next_fires(tx, tx.now, 1) if definition.agent.config.enabled else []
        at = fires[0].at if fires else math.inf
        _next_fires[definition.agent] = tx.now, at
    return None if at == math.inf else at


def describe_triggers(definition: Definition) -> list[str]:
    return [trigger.describe(definition.triggers.zone) for trigger in definition.triggers.triggers]


def _report(tx: Tx, home: Home, name: str, paused: bool) -> AgentReport:
    definition = home.agents.get(name)
    config = definition.agent.config if definition else None
    enabled = bool(config and config.enabled)
    status: AgentStatus = "paused" if paused else "active" if enabled else "disabled"
    fire = definition and next_fire(tx, definition)
    return {
        "name": name,
        "description": config.description if config else "",
        "status": "broken" if name in home.broken else status if definition else "removed",
        "enabled": enabled,
        "paused": paused,
        "problem": home.broken.get(name),
        "model": config.model if config else [],
        "schedule": describe_triggers(definition) if definition else [],
        "next_fire": iso(fire) if fire else None,
        "last_run": next(map(run_report, lookups.runs(tx, 1, agent=name)), None),
        "today": spent_today(tx, home.settings.zone, name, config.budget if config else None),
    }
