"""What was spent, by agent and day, and where the month is heading."""

import calendar
from collections import defaultdict
from datetime import date, datetime, time, timedelta, tzinfo
from statistics import fmean
from typing import Any

from ...agents.config import Budget, DailyBudget
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue.ledger import HOME, day_of
from ..home.loader import Definition, Home
from .history import Report, usd

DAY = 86400
RECENT_DAYS = 7
RECENT_RUNS = 50
COUNTED_FIRES = 100


def spent_today(tx: Tx, zone: tzinfo, scope: str, limits: Budget | DailyBudget | None) -> Report:
    """What counts against a daily limit, which for an agent takes in its sub-agents."""
    (today,) = daily(tx, zone, scope, days=1)
    return today | {"daily_usd": limits and limits.daily_usd, "daily_tokens": limits and limits.daily_tokens}


def daily(tx: Tx, zone: tzinfo, scope: str = HOME, *, days: int = 30) -> list[Report]:
    """`day`, `tokens` and `usd` of an agent or the whole home, for each of the last days, newest first."""
    names = _last_days(day_of(tx.now, zone), days)
    found = {row["day"]: row for row in lookups.spend(tx, names, scope)}
    nothing = {"tokens": 0, "nanos": 0}
    rows = [found.get(day, nothing) for day in names]
    return [
        {"day": day, "tokens": row["tokens"], "usd": usd(row["nanos"])} for day, row in zip(names, rows, strict=True)
    ]


def cost(tx: Tx, home: Home, *, agent: str | None = None, days: int = 30) -> Report:
    """`days` has a row for each agent and day with spend, `agents` the month of each, and `month` their sum.

    An agent's figures are its own: what its sub-agents spent stands under their names.
    """
    today = day_of(tx.now, home.settings.zone)
    rows = lookups.spend(tx, _last_days(today, max(days, today.day, RECENT_DAYS)), agent)
    rows = [row for row in rows if row["scope"] != HOME and row["tokens"]]
    by_agent: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        by_agent[row["scope"]].append(row)
    paused = lookups.paused(tx)
    names = [agent] if agent else sorted(by_agent.keys() | home.agents.keys())
    months = [_month_of(tx, home, name, by_agent[name], name in paused) for name in names]
    spent = sum(month["usd"] for month in months)
    whole = spent_today(tx, home.settings.zone, HOME, home.settings.budget)
    most = min(sum(month["most_usd"] for month in months), spent + _room(today, whole["daily_usd"], whole["usd"]))
    first = _last_days(today, days)[-1]
    return {
        "days": [
            {"day": row["day"], "agent": row["scope"], "tokens": row["own_tokens"], "usd": usd(row["own_nanos"])}
            for row in sorted(rows, key=lambda row: (row["day"], row["own_nanos"]), reverse=True)
            if row["day"] >= first
        ],
        "agents": sorted(months, key=lambda month: -month["usd"]),
        "today": whole,
        "unpriced": home.unpriced_models(),
        "month": {
            "month": f"{today:%Y-%m}",
            "tokens": sum(month["tokens"] for month in months),
            "usd": round(spent, 9),
            "projected_usd": round(min(sum(month["projected_usd"] for month in months), most), 9),
            "most_usd": round(most, 9),
        },
    }


def _last_days(today: date, count: int) -> list[str]:
    return [(today - timedelta(back)).isoformat() for back in range(count)]


def _last_of_month(today: date) -> date:
    return today.replace(day=calendar.monthrange(today.year, today.month)[1])


def _room(today: date, daily_usd: float, spent_today: float) -> float:
    """The most that a daily limit allows in the rest of the month."""
    return max(daily_usd - spent_today, 0) + daily_usd * (_last_of_month(today) - today).days


def _month_of(tx: Tx, home: Home, name: str, rows: list[dict[str, Any]], paused: bool) -> Report:
    zone = home.settings.zone
    today = day_of(tx.now, zone)
    this_month = [row for row in rows if row["day"] >= today.replace(day=1).isoformat()]
    spent = usd(sum(row["own_nanos"] for row in this_month))
    room = ahead = 0.0
    if (definition := home.agents.get(name)) and definition.agent.config.enabled:
        used = usd(sum(row["nanos"] for row in rows if row["day"] == today.isoformat()))
        room = _room(today, definition.agent.config.budget.daily_usd, used)
        end = datetime.combine(_last_of_month(today) + timedelta(1), time(), zone).timestamp()
        ahead = 0 if paused or not rows else usd(_nanos_ahead(tx, definition, rows, today, end))
    return {
        "agent": name,
        "tokens": sum(row["own_tokens"] for row in this_month),
        "usd": spent,
        "projected_usd": round(spent + min(ahead, room), 9),
        "most_usd": round(spent + room, 9),
    }


def _nanos_ahead(tx: Tx, definition: Definition, rows: list[dict[str, Any]], today: date, end: float) -> float:
    """Each coming fire at what its recent runs cost, and all other runs at their pace of the last week."""
    costs: dict[str, list[int]] = defaultdict(list)
    for run in lookups.runs(tx, RECENT_RUNS, agent=definition.agent.name):
        if run.ended_at is not None:
            costs[run.trigger].append(run.nanos)
    sampled = [nanos for some in costs.values() for nanos in some]
    if not sum(sampled):
        return 0
    counted = definition.triggers.next_fires(tx, tx.now, COUNTED_FIRES)
    fires = [fire for fire in counted if fire.at < end]
    scheduled = sum(fmean(costs.get(fire.trigger.identity) or sampled) for fire in fires)
    if len(fires) == COUNTED_FIRES:
        scheduled *= (end - tx.now) / max(fires[-1].at - tx.now, 1)
    timed = {fire.trigger.identity for fire in counted}
    other_share = sum(sum(some) for trigger, some in costs.items() if trigger not in timed) / sum(sampled)
    week = [row for row in rows if row["day"] > (today - timedelta(RECENT_DAYS)).isoformat()]
    days_seen = min((today - date.fromisoformat(min(row["day"] for row in rows))).days + 1, RECENT_DAYS)
    others = other_share * sum(row["nanos"] for row in week) / days_seen * (end - tx.now) / DAY
    own_share = sum(row["own_nanos"] for row in rows) / (sum(row["nanos"] for row in rows) or 1)
    return (scheduled + others) * own_share
